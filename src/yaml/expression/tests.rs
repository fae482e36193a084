use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn compile_at(source: &str, is_finally: bool) -> Result<Expression, String> {
    let earlier = ["charge", "cool-off", "a.b"].map(String::from).into();
    let all = ["charge", "cool-off", "a.b", "ship"]
        .map(String::from)
        .into();
    let place = Place {
        earlier: &earlier,
        all: &all,
        undone: None,
        is_finally,
    };
    crate::yaml::parse::on_large_stack(|| Expression::new(source, place))
}

fn variables(input: &str) -> Variables {
    let json = |text| Json::parse(text).unwrap();
    Variables {
        input: json(input),
        previous: json("[1, 2]"),
        run: json(r#"{"id": "r", "labels": {"tenant": "acme"}}"#),
        outputs: vec![("charge".into(), json("7")), ("cool-off".into(), json("8"))],
    }
}

fn evaluate_within(budget: Budget, source: &str, input: &str) -> Result<String, Fault> {
    let expression = compile_at(source, false).unwrap_or_else(|error| panic!("{source}: {error}"));
    let value = expression.to_json(&variables(input), budget)?;
    Ok(value.as_str().into())
}

fn evaluate(source: &str, input: &str) -> Result<String, Fault> {
    evaluate_within(Budget::FULL, source, input)
}

/// The two sides of each line's ` => `.
fn table(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| line.rsplit_once(" => ").unwrap())
}

const ORDER: &str = r#"{"id": "o-1", "n": 2, "price": 10, "rate": 1.5, "note": null,
    "tags": ["b", "a"], "items": [{"sku": "x", "n": 1}, {"sku": "y", "n": 3}]}"#;

#[test]
fn expressions_give_their_values() {
    let cases = r#"
        input.n + 1 => 3
        input.n - 3 => -1
        input.price * input.rate => 15.0
        input.price / 4 => 2
        input.price / 4.0 => 2.5
        -input.rate => -1.5
        input.n == 2.0 && input.rate > 1 => true
        {"z": input.id, "a": [previous[1], outputs.charge]} => {"z":"o-1","a":[2,7]}
        outputs["cool-off"] => 8
        outputs => {"charge":7,"cool-off":8}
        run.labels.tenant + "/" + run.id => "acme/r"
        input.items.filter(i, i.n > 1).map(i, i.sku) => ["y"]
        input.items.map(i, input.tags.map(t, i.sku + t)).flatten() => ["xb","xa","yb","ya"]
        input.items.map(input, input.n) => [1,3]
        input.map(key, key) => ["id","n","price","rate","note","tags","items"]
        input.tags + ["c"] + input.tags => ["b","a","c","b","a"]
        [["b", "a"] == input.tags, input.tags == ["b", "a"], input.tags != ["a"]] => [true,true,true]
        {"n": 3, "sku": "y"} in input.items => true
        ["id" in input, "x" in input, 1 in input] => [true,false,false]
        [has(input.note), has(input.x), has(input.note.text)] => [true,false,false]
        input.?x.orValue(5) => 5
        input.?note.text.orValue("") => ""
        input.?n.optMap(n, n * 2) => 4
        {?"a": input.?x, ?"b": input.?n, "c": input.?x} => {"b":2,"c":null}
        [?input.tags[?5], ?input.tags[?0]] => ["b"]
        input.x || true => true
        [0, 1].exists(n, 1 / n == 1) => true
        [size(input), input.tags.size(), size("é")] => [7,2,1]
        {1: "one", 2: "two"}[input.n] => "two"
        input.tags.join("+").upperAscii().split("+") => ["B","A"]
        input.id.matches("^o-\\d+$") => true
        input.id.replace("o-", "") + string(input.n) => "12"
        lists.range(4).slice(1, 3) => [1,2]
        math.greatest(input.items.map(i, i.n)) + math.least(1, 2, 3) => 4
        int(math.ceil(input.rate)) => 2
        [type(input.tags) == list, type(input.n) == int, type(input.note) == null_type] => [true,true,true]
        timestamp("2030-01-31T09:00:00Z") + duration("90m") => "2030-01-31T10:30:00Z"
        timestamp("2030-01-31T23:30:00Z").getDate("Europe/Berlin") => 1
        "a\"\n" => "a\"\n"
    "#;
    for (source, value) in table(cases) {
        assert_eq!(evaluate(source, ORDER).as_deref(), Ok(value), "{source}");
    }
}

#[test]
fn a_value_that_passes_through_comes_back_as_it_went_in() {
    for value in [
        "123456789012345678901234567890",
        "1.10",
        "-0",
        "1e400",
        r#""\ud83d \u0000 \u00e9""#,
        r#"{"z": 1, "a": {"\ud83d": 2.50}, "z": [ ]}"#,
    ] {
        let input = format!(r#"{{"\udc00": 0, "v": {value}, "list": [{value}]}}"#);
        for source in [
            "input.v",
            "true ? input.v : 0",
            "{'k': [input.v]}.k[0]",
            "input.?v.orValue(0)",
            "input.list.filter(x, x == x).map(x, x)[0]",
            "([input.list] + []).flatten().slice(0, 1)[0]",
        ] {
            assert_eq!(evaluate(source, &input).as_deref(), Ok(value), "{source}");
        }
    }
}

#[test]
fn a_fault_of_the_data_says_what_is_wrong_and_where() {
    let cases = r#"
        input.itmes => input has no key `itmes`; did you mean items?
        input.items[0].skew => input.items[0] has no key `skew`
        input.items.map(i, i.price) => i has no key `price`
        input.tags[2] => input.tags has no item 2: its size is 2
        input.note.text => input.note is null, so it has no key `text`
        input.tags.first => input.tags is a list, so it has no key `first`
        input.id.map(x, x) => input.id is a string, not a list
        input.n ? 1 : 2 => input.n is an int, not true or false
        input.x || false => input has no key `x`
        input.id + 1 => `+` cannot take a string and an int
        input.id > 1 => `>` cannot take a string and an int
        1 in input.n => `in` cannot take an int and an int
        -true => `-` cannot take a bool
        1 / (input.n - 2) => it divides by zero
        9223372036854775807 + input.n => the result of `+` is out of range
        size(input.n) => `size` cannot take an int
        input.n.startsWith("a") => `startsWith` cannot take an int and a string
        input.items.join() => `join` cannot take a list with a map in it
        int(input.id) => `int` fails:
        input.id.matches(input.id + "(") => `o-1(` is not a valid pattern: unclosed group
        input.tags.slice(1, 3) => a list whose size is 2 has no slice from 1 to 3
        input.?x.value() => an optional has no value
        {input.id: 1, "o-1": 2} => a map has key `o-1` twice
        {input.tags: 1} => a list cannot be a key
        {1: 2} => a key in JSON must be a string
        input.rate / 0.0 => JSON has no inf
        b"a" => JSON has no bytes
        int => JSON has no types
    "#;
    for (source, cause) in table(cases) {
        let fault = evaluate(source, ORDER).unwrap_err().to_string();
        assert!(fault.starts_with(cause), "{source}: {fault}");
    }
}

#[test]
fn a_mistake_is_found_before_there_are_data() {
    let cases = r#"
        input.n > => it ends too soon
        (input.n => it ends too soon
        input.n 1 => it is not valid CEL from `1` on
        input.a and input.b => write && for `and`
        input.a = 1 => write == to compare
        not input.a => write ! for `not`
        ${{ input.a }} => with nothing around it
        inptu.n => did you mean input?
        input.a == True => did you mean true?
        input.kind == refund => there is no variable refund (for text, write "refund")
        charge.id => did you mean outputs.charge?
        [1].map(item, itme) + [item] => did you mean item?
        [1].map(x, x) + [x] => there is no variable x
        outputs.chrage => there is no stage chrage; did you mean charge?
        has(outputs.nothing) => there is no stage nothing
        outputs.?ship => stage ship is not in an earlier group
        outputs["ship"] => stage ship is not in an earlier group
        outputs.cool-off => write outputs["cool-off"]
        outputs.a.b => write outputs["a.b"]
        run.status == "FAILED" => run.status is known only in `finally`
        run.lables => did you mean labels?
        input.id.startswith("a") => there is no function startswith; did you mean startsWith?
        len(input) => did you mean size?
        _f(1, 2) => there is no function _f
        math.flor(1.5) => did you mean math.floor?
        contains(input, "a") => write x.contains(a)
        size() => write size(a) or x.size()
        input.filter(x > 1) => write list.filter(item, EXPRESSION)
        has(input) => has()
        input.id.matches("[") => is not a valid pattern
        Order{id: 1} => there are no structs
        9223372036854775808 => int
    "#;
    for (source, cause) in table(cases) {
        let error = compile_at(source, false).err().unwrap_or_default();
        assert!(error.contains(cause), "{source}: {error}");
    }
    assert!(compile_at("run.status + run.error.code", true).is_ok());
}

#[test]
fn an_expression_that_is_too_long_or_too_deep_is_refused() {
    for (source, cause) in [
        (format!("'{}'", "x".repeat(9000)), "the limit of 8 KiB"),
        ("(".repeat(4000) + "1" + &")".repeat(4000), "nested deeper"),
        ("[".repeat(8000), "nested deeper"),
        ("1+".repeat(4000) + "1", "nested deeper"),
        ("input".to_owned() + &".a".repeat(4000), "nested deeper"),
        ("true?1:".repeat(1000) + "1", "nested deeper"),
    ] {
        let error = compile_at(&source, false).err().unwrap_or_default();
        assert!(error.contains(cause), "{}: {error}", &source[..20]);
    }
}

#[test]
fn an_expression_tells_what_it_reads() {
    let uses = |source| compile_at(source, false).unwrap().uses;
    assert_eq!(uses("previous.map(input, input.run)"), Uses::default());
    let some = Uses {
        input: true,
        run: true,
        outputs: ["charge", "cool-off"].map(String::from).into(),
        all_outputs: false,
    };
    assert_eq!(
        uses("[input, run.id, outputs.charge.a, outputs[?'cool-off']]"),
        some
    );
    assert!(uses("outputs[previous]").all_outputs);
}

#[test]
fn what_grows_without_bound_is_stopped() {
    let numbers = format!("{:?}", (0..300).collect::<Vec<_>>());
    let text = format!("\"{}\"", "a".repeat(20_000));
    let doubled = |step: &str| format!("['ab']{}", format!(".map(x, {step})").repeat(28));
    for (source, input) in [
        (doubled("x + x"), "0"),
        (doubled("[x, x]") + ".exists(x, x == x)", "0"),
        ("input.all(a, input.all(b, true)) || true".into(), &numbers),
        ("input.map(a, input + input)".into(), &numbers),
        ("input.replace('', input)".into(), &text),
        ("input.split('')".into(), &text),
        ("lists.range(99).map(n, '').join(input)".into(), &text),
        ("input.indexOf(input + 'b')".into(), &text),
        ("lists.range(9223372036854775807)".into(), "0"),
    ] {
        let outcome = evaluate_within(Budget::SMALL, &source, input);
        assert!(
            outcome.as_ref().is_err_and(Fault::is_past_budget),
            "{source}"
        );
    }
    assert_eq!(evaluate(&doubled("x + x"), "0"), Err(Fault::OutOfMemory));

    let large = format!("\"{}\"", "a".repeat(1 << 20));
    let fault = evaluate(&doubled("[x, x, input]"), &large).unwrap_err();
    assert!(fault.to_string().contains("the limit of 32 MiB"), "{fault}");
    let deep = "[".repeat(100) + &"]".repeat(100);
    let fault = evaluate("[input]", &deep).unwrap_err();
    assert!(fault.to_string().contains("100 levels"), "{fault}");
}

#[test]
fn the_deepest_expression_and_the_deepest_value_fit_a_threads_stack() {
    let wrap = format!(".map(x, {}x{})", "[".repeat(28), "]".repeat(28));
    let grow: [&dyn Fn(String) -> String; 4] = [
        &|source| source + " + 1",
        &|source| format!("size([{source}{}])", " + 1".repeat(8)),
        &|source| format!("[1].map(x, true, {source})[0]"),
        &|source| format!("{}{wrap}", source.replace('1', "[0]")),
    ];
    for grow in grow {
        let sources = std::iter::successors(Some("1".to_owned()), |it| Some(grow(it.clone())));
        let allowed = sources.map_while(|source| compile_at(&source, false).ok());
        let outcome = allowed
            .last()
            .unwrap()
            .to_json(&variables("0"), Budget::FULL);
        let fault = outcome.err().map(|fault| fault.to_string());
        assert!(fault.is_none_or(|fault| fault.contains("100 levels")));
    }
}

#[test]
fn the_widest_fan_out_is_within_the_limits() {
    let rows: Vec<_> = (0..100_000)
        .map(|n| format!(r#"{{"n": {n}, "k": "a"}}"#))
        .collect();
    let input = format!(r#"{{"rows": [{}], "rates": {{"a": 2}}}}"#, rows.join(","));
    let source = r#"input.rows.filter(r, r.k.startsWith("a"))
        .map(r, {"row": r, "cents": r.n * input.rates[r.k]})[99999].cents"#;
    assert_eq!(evaluate(source, &input).as_deref(), Ok("199998"));
}

#[test]
fn no_value_makes_an_operator_or_a_function_panic() {
    const VALUES: &str = r"[0, -1, 3, 9223372036854775807, -9223372036854775808,
        18446744073709551615u, 1e308, 0.0/0.0, '', 'é👍', '+23:59', '-99:99', 'Pacific/Apia',
        '99999999999999999999h', '-1e300s', b'\xff', null, input, input.tags, [0.0/0.0, 1], input.?x,
        timestamp('0001-01-01T00:00:00Z'), timestamp('9999-12-31T23:59:59Z'),
        duration('2562047h'), duration('-2562047h')]";
    let operators = "a+b a-b a*b a/b a%b -a a<b a[b] {a:b} math.greatest(a,b) math.least(a)";
    let mut calls: Vec<_> = operators
        .split(' ')
        .map(|call| (call.to_owned(), 2))
        .collect();
    for name in functions::names().filter(|name| !name.contains('@')) {
        for form in functions::forms_of(name) {
            let call = match form.is_method {
                true => format!("a.{name}({})", ["b", "c", "c"][..form.arguments].join(",")),
                false => format!("{name}({})", ["a", "b"][..form.arguments].join(",")),
            };
            calls.push((call, form.arguments + usize::from(form.is_method)));
        }
    }
    calls.sort();
    calls.dedup();
    for (call, count) in calls {
        // `exists` goes on past a fault, and so tries every combination.
        let mut source = format!("[{call}] == []");
        for variable in ["a", "b", "c"].iter().take(count) {
            source = format!("values.exists({variable}, {source})");
        }
        let outcome = evaluate(&format!("[{VALUES}].exists(values, {source})"), ORDER);
        // Only `lists.range` can be asked for too much.
        let is_cut_short = outcome.as_ref().is_err_and(Fault::is_past_budget);
        assert_eq!(is_cut_short, call.starts_with("lists.range"), "{call}");
    }
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

/// It leaves out where the two interpreters are meant to differ: doubles, `null` and key order.
fn common_expressions() -> impl Strategy<Value = String> {
    const LEAVES: &[&str] = &[
        "0",
        "2",
        "true",
        "false",
        "'a'",
        "[1, 0]",
        "input.tags",
        "input.n",
    ];
    // Each `_` is another expression.
    const FORMS: &str = "_+_;_-_;_/_;_==_;_!=_;_<_;_>=_;_&&_;_||_;!_;_?_:_;_ in _;[_,_];[_,_][_];\
        {'a':_}.a;{'a':_}[?'b'].orValue(_);size(_);string(_);[_,_].map(x,[x,_]);\
        [_,_].filter(x,x==_);[_,_].all(x,x);[_,_].exists(x,x);[_,_].existsOne(x,x==_)";
    let leaf = prop::sample::select(LEAVES).prop_map(String::from);
    leaf.prop_recursive(3, 16, 3, |inner| {
        let form = prop::sample::select(FORMS.split(';').collect::<Vec<_>>());
        (form, prop::collection::vec(inner, 3)).prop_map(|(form, parts)| {
            let fill = |form: String, part| form.replacen('_', &format!("({part})"), 1);
            parts.into_iter().fold(form.into(), fill)
        })
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn values_and_faults_are_those_of_the_librarys_interpreter(source in common_expressions()) {
        let library = Arc::new(cel::Env::stdlib());
        let mut context = cel::Context::with_env(library.clone());
        let input = [("n", cel::Value::Int(2)), ("tags", vec!["b", "a"].into())];
        context.add_variable_from_value("input", std::collections::HashMap::from(input));
        let run = |source: &str| {
            let program = crate::yaml::parse::on_large_stack(|| library.compile(source));
            program.unwrap().execute(&context).ok()
        };
        let ours = evaluate(&source, ORDER).ok();
        prop_assert_eq!(ours.and_then(|json| run(&json)), run(&source));
    }

    #[test]
    fn no_text_makes_the_check_panic(source in r#"(input|run|map|has|[-+.,:?!()\[\]{}'"`\\ \n1xué]){0,12}"#) {
        if let Ok(expression) = compile_at(&source, false) {
            let _ = expression.to_json(&variables(ORDER), Budget::SMALL);
        }
    }
}
