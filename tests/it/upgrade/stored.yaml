# Workflows whose runs stay where they are until a signal comes, the clock is moved or the file `go` exists.
id: echo
stages:
  - {id: echo, exec: [cat]}
---
id: approval
input: {type: object}
stages:
  - {id: prepare, exec: [sh, -c, "echo preparing >&2; cat"]}
  - {id: approve, signal: {timeout: 7d}}
---
id: limited
maxConcurrentRuns: 1
stages:
  - {id: approve, signal: {timeout: 7d}}
---
# A command that outlives its worker ends when the test's folder is removed.
id: busy
stages:
  - {id: work, exec: [sh, -c, "while [ ! -e go ] && [ -e stored.yaml ]; do sleep 0.2; done; cat"]}
---
id: sleepy
stages:
  - {id: nap, sleep: 1h}
---
id: flaky
stages:
  - {id: try, exec: [sh, -c, "test -e go && cat"], retry: {delay: 1h}}
---
id: polled
stages:
  - {id: check, poll: {exec: [sh, -c, "test -e go || exit 75; cat"], every: 1h, timeout: 7d}}
---
id: forked
stages:
  - parallel:
      - {id: quick, exec: [cat]}
      - {id: approve, signal: {timeout: 7d}}
---
id: bulky
stages:
  - id: fill
    exec:
      - sh
      - -c
      - |
        echo paid >receipt.txt
        printf "$HOSTPOOL_REPORT %s\n" "artifact receipt.txt receipt.txt" "cost 0.02" "tokens 7" 'annotate risk "low"' >&2
        printf '"%0100000d"' 0
  - {id: nap, sleep: 1h}
  - {id: measure, exec: [jq, length]}
---
id: fragile
version: "1"
stages:
  - {id: first, exec: [cat]}
  - {id: second, exec: [sh, -c, "test -e go || exit 65; cat"]}
