id: echo
version: "1"
stages:
  - {id: echo, exec: [cat]}
---
id: approval
version: "1"
input: {type: object, required: [amount], properties: {amount: {type: number}}}
stages:
  - {id: prepare, exec: [sh, -c, "echo preparing >&2; cat"]}
  - {id: approve, signal: {timeout: 1d}}
  - {id: pay, exec: [sh, -c, "echo paying >&2; cat"]}
---
# Fails with the input's text as its error, until the file `mended` exists.
id: fragile
version: "1"
stages:
  - {id: first, exec: [cat]}
  - {id: second, exec: [sh, -c, "test -e mended && exec cat; jq -r .text >&2; exit 65"]}
