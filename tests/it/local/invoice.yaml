# A run of this records one of everything. It ends by waiting for the signal `approve`.
id: invoice
version: "2"
stages:
  - id: fetch
    retry: {delay: 300ms}
    exec:
      - sh
      - -c
      - |
        sleep 0.2
        [ "$HOSTPOOL_ATTEMPT" -gt 1 ] || { echo "the ledger answered 503" >&2; exit 1; }
        echo "fetched 14 lines" >&2
        cat
  - parallel:
      - id: score
        exec:
          - sh
          - -c
          - |
            sleep 0.6
            printf "$HOSTPOOL_REPORT %s\n" "cost 0.02" "tokens 1840" 'annotate risk "low"' >&2
            echo 0.07
      - id: render
        exec:
          - sh
          - -c
          - |
            printf '<script>\377\033[2J' >invoice.html
            sleep 0.4
            printf "$HOSTPOOL_REPORT %s\n" "progress 0.5 page 1 of 2" "artifact invoice.html invoice.html" >&2
            echo '{"pages": 2}'
  - {id: settle, sleep: 400ms}
  - {id: approve, signal: {timeout: 7d}}
  - {id: send, exec: [cat]}
