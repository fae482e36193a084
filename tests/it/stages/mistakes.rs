//! Mistakes in expressions, children, races and clean-ups, which are found when a file is loaded.

use hostpool::Registry;

/// Each case is the part of a file that follows a first stage, `charge`, and then after `=>` a
/// part of the error. The mistake is on the case's last line.
const CASES: &str = r#"
- id: a
  exec: cat
  if: inptu.n > 1
=> the `if` of stage a, `inptu.n > 1`: there is no variable inptu
- {id: a, with: outputs.chrage}
=> there is no stage chrage, at line 4; did you mean charge?
- parallel:
  - {id: a, sleep: 1s}
  - {id: b, with: outputs.a}
=> stage a is not in an earlier group
- {id: a, with: run.status}
=> run.status is known only in `finally`
- {id: a, with: input.n +}
=> it ends too soon
- {id: a, with: "refund"}
=> for text, write '"refund"'
- {id: a, with: ""}
=> it is empty
- id: a
  with: {"order": input.id}
=> single quotes
- id: a
  with: input.a ? 1 : 2
=> put the expression in single quotes
- id: a
  exec: cat
  if: !input.paid
=> starts with ! in single quotes
- id: a
  exec: cat
  if: ! input.paid
=> starts with ! in single quotes
- {id: a, exec: cat, if: }
=> expected an expression
- {id: a, if: true}
=> needs exactly one of
- {if: true, parallel: [{id: a, exec: cat}]}
=> `parallel` stands alone
- {id: a, with: 1, signal: }
=> takes no input, so `with` would do nothing
- {id: a, signal: {default: false}}
=> `default` needs a `timeout`
- {id: a, receive: notes, timeout: 1d}
=> it goes inside `receive`
- {id: a, exec: cat, needs: [inputs]}
=> did you mean input?
- {id: a, call: b, start: b}
=> needs exactly one of
- {id: a, call: {workflow: b, input: 1}}
=> unknown field `input`
- {id: a, call: two words}
=> must not start with a dot, or hold a space
- {id: a, call: b, retry: {maxAttempts: 5}}
=> leaves its work to other runs, so `retry` would do nothing
- {id: a, map: b, timeout: 1h}
=> `race` against a `sleep`
- {id: a, map: b, env: {A: a}}
=> runs no command
- {id: a, map: {maxConcurrent: 2}}
=> exactly one of `workflow`, `exec` and `http`
- {id: a, map: {workflow: b, exec: cat}}
=> exactly one of `workflow`, `exec` and `http`
- {id: a, map: {workflow: b, maxConcurrent: 0}}
=> at least 1
- {id: a, map: {workflow: b, concurrency: 2}}
=> unknown field `concurrency`
- {id: a, map: {exec: cat}, needs: [charge]}
=> use `with` to put what it needs into the items
- {id: a, race: [{id: b, sleep: 1s}]}
=> at least two branches
- id: a
  race:
  - {id: b, sleep: 1s}
  - {id: c, exec: cat}
=> `call` a workflow that does it
- id: a
  race:
  - {id: b, sleep: 1s}
  - {id: b, call: c}
=> two branches have the id b
- {id: a, race: [{id: b, sleep: 1s}, {id: race, call: c}]}
=> cannot have the id race
- {id: a, race: [{id: b, sleep: 1s}, {id: c, call: c, if: true}]}
=> branch c has no use for `if`
- id: a
  exec: cat
  undo: {retry: {maxAttempts: 5}}
=> an `undo` needs something to do
- {id: a, exec: cat, undo: ./refund.sh}
=> such as {exec: ./run.sh}
- {id: a, exec: cat, undo: {exec: cat, undo: {exec: cat}}}
=> an `undo` has no `undo`
- id: a
  exec: cat
  undo:
    exec: cat
    with: previuos.id
=> the `with` of stage a:undo
finally:
- {id: charge, exec: cat}
=> two stages have the id charge
finally:
- parallel: [{id: a, exec: cat}]
=> it has no `parallel`
finally:
- {id: a, exec: cat, undo: {exec: cat}}
=> have no `undo`
finally:
- {id: a, exec: cat, if: run.state == "FAILED"}
=> did you mean status?
finally:
- {id: a, exec: cat}
- {id: b, exec: cat, with: outputs.a}
=> the outputs of `finally` are not kept
labels: {tenant: customer.id}
=> needs a JSON Pointer
"#;

#[test]
fn each_is_refused_with_its_file_line_and_cause() {
    let start = "id: w\nstages:\n- {id: charge, exec: cat}\n";
    let mut text = start.to_owned();
    let mut wrong = vec![];
    for line in CASES.trim().lines() {
        let Some(cause) = line.strip_prefix("=> ") else {
            text += &format!("{line}\n");
            continue;
        };
        let loaded = Registry::new().load_text("w.yaml", &text, ".");
        let error = loaded.err().map(|error| error.to_string());
        let place = format!("line {}", text.lines().count());
        let parts = ["w.yaml: ", cause, &place];
        if !error
            .as_ref()
            .is_some_and(|error| parts.iter().all(|part| error.contains(part)))
        {
            wrong.push((text, error));
        }
        text = start.to_owned();
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}
