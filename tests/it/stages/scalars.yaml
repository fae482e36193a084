id: scalars
input:
  enum: [yes, No, on, y, true, True, FALSE, ~, null, Null, "", 0755, -007, 0o17, 0x1F, 0X1F, 0b11, +1, -0,
    1_000, 1.10, 1., .5, 1e3, 1E+3, -0.0, 12:30, 2030-01-31, .inf, .nan, inf, 18446744073709551615,
    !!str 1, !!float 1, "é\u00e9\x41", 'it''s', a b  c, <<]
  properties: {1: true, 2.50: true, null: true, no: {default: }, twice: false, twice: true}
  description: >
    folded
    text

      kept
stages:
  - {id: 1, name: 1.10, exec: [echo, 1.10, null, ~, no], config: {a: 1}, needs: }
  - parallel:
      - {id: no, http: {url: "http://localhost/", headers: }}
      - {id: c, poll: {exec: [a]}}
  - parallel: [{id: d, sleep: 0}]
  - {id: e, signal: }
