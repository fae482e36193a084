# Generated from examples/workflows/analyse.yaml by `make generate`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: sample-workflows
data:
  analyse.yaml: |
    # Analyses a text in three groups. It needs only a POSIX shell with sed, tr, wc and awk, so it runs in any image.
    id: analyse
    description: Counts a text's words and lines, and finds its longest word.
    input:
      type: object
      required: [text]
      additionalProperties: false
      properties:
        text: {type: string}
    stages:
      # From {"text": "..."} to the text as a JSON string with nothing but words, spaces and \n in it.
      - id: clean
        exec:
          - sh
          - -c
          - |
            tr -d '\n' | sed -e 's/^[^:]*:[[:space:]]*"//' -e 's/"[[:space:]]*}[[:space:]]*$//' \
              -e 's/\\\\/ /g' -e 's/\\["/bfrt]/ /g' -e 's/[].,;:!?(){}[]/ /g' -e 's/\\n$//' | awk '{ text = $0 } END { print "\"" text "\"" }'
      - parallel:
          - id: words
            exec: [sh, -c, 'tr -d ''"'' | sed ''s/\\n/ /g'' | wc -w']
          - id: lines
            exec: [awk, '{ print ($0 == "\"\"" ? 0 : 1 + gsub(/\\n/, "")) }']
          - id: longest
            exec:
              - awk
              - |
                { gsub(/\\n|"/, " "); for (i = 1; i <= NF; i++) if (length($i) > length(best)) best = $i }
                END { print "\"" best "\"" }
      # Gets {"words": ..., "lines": ..., "longest": ...} and adds a sentence.
      - id: report
        exec:
          - awk
          - -F
          - '[:,}]'
          - |
            { word = $6; gsub(/"/, "", word)
              printf "{\"words\": %d, \"lines\": %d, \"longest\": \"%s\", ", $2, $4, word
              printf "\"summary\": \"%d words on %d lines; the longest is %s\"}\n", $2, $4, word }
