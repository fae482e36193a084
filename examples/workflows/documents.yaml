# A document pipeline: a child run for each page, however many there are, and then a call to another workflow.
#
#   hostpool run create document --wait --input '{"customer": "acme", "pages": ["DEAR SIR", "", "KIND REGARDS TO ALL"]}'
id: document
description: Reads a document's pages, counts their words, and files it.
input:
  type: object
  required: [customer, pages]
  properties:
    customer: {type: string}
    pages: {type: array, items: {type: string}}
labels: {tenant: /customer}
stages:
  # Gives {"output": ...} or {"error": ...} for each page, in the order of the pages.
  - id: read
    with: input.pages
    map: {workflow: read-page, maxConcurrent: 10, continueOnFailure: true}
  # A map with a command of its own needs no second workflow.
  - id: count
    with: previous.filter(page, has(page.output)).map(page, page.output)
    map: {exec: wc -w}
  - id: file
    with: |
      {
        "tenant": run.labels.tenant,
        "words": previous,
        "unreadable": lists.range(size(outputs.read)).filter(n, has(outputs.read[n].error)).map(n, n + 1)
      }
    call: file-document
---
# Another pool could serve this one, on machines with a GPU.
id: read-page
description: Stands in for text recognition. It fails on a blank page.
input: {type: string}
stages:
  - id: recognise
    exec:
      - sh
      - -c
      - |
        read -r page
        [ "$page" != '""' ] || { echo "the page is blank" >&2; exit 65; }
        printf '%s\n' "$page" | tr '[:upper:]' '[:lower:]'
---
id: file-document
description: Stands in for an archive.
stages:
  - id: store
    exec: [sh, -c, 'echo "stored under $HOSTPOOL_IDEMPOTENCY_KEY" >&2; cat']
