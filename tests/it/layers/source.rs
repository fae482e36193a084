//! Reads from a crate's source which module uses which, and where there is SQL.

use std::collections::{BTreeMap, BTreeSet};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The names from the crate's root to a module or an item.
type Path = Vec<String>;

/// Pairs of a module and one that it uses, each with an example.
pub type Uses = BTreeMap<(String, String), String>;

/// What a module says outside its comments and its tests.
#[derive(Default)]
struct Module {
    /// Every path that it spells out, as written.
    paths: Vec<Path>,
    /// The path behind each name that it imports.
    imports: BTreeMap<String, Path>,
    literals: Vec<String>,
}

pub struct Source(BTreeMap<Path, Module>);

impl Source {
    /// Follows the `mod` lines from `lib.rs`. `read` gives a file's text, if there is such a file.
    pub fn read(read: &dyn Fn(&str) -> Option<String>) -> Self {
        let mut source = Self(BTreeMap::new());
        source.scan(&[], read("lib.rs").unwrap().parse().unwrap(), read);
        source
    }

    /// Which of `parent`'s children use something that another defines.
    pub fn uses_below(&self, parent: &[&str]) -> Uses {
        let child = |path: &Path| {
            let is_below = path.iter().take(parent.len()).eq(parent);
            path.get(parent.len()).filter(|_| is_below).cloned()
        };
        let mut uses = BTreeMap::new();
        for (name, module) in &self.0 {
            for path in &module.paths {
                let used = self.resolve(name, path).and_then(|home| child(&home));
                if let Some((user, used)) =
                    child(name).zip(used).filter(|(user, used)| user != used)
                {
                    let example = format!("{} names {}", name.join("::"), path.join("::"));
                    uses.entry((user, used)).or_insert(example);
                }
            }
        }
        uses
    }

    /// The top-level modules that hold a statement, or a call that runs one.
    pub fn modules_with_sql(&self) -> BTreeSet<&str> {
        const STARTS: [&str; 8] = [
            "SELECT ",
            "INSERT INTO ",
            "UPDATE ",
            "DELETE FROM ",
            "WITH ",
            "CREATE ",
            "ALTER ",
            "DROP ",
        ];
        let is_statement = |literal: &String| {
            let text = literal.trim_start_matches(['r', '#', '"', '\n', ' ']);
            STARTS.iter().any(|start| text.starts_with(start)) || text.ends_with(".sql\"")
        };
        let runs_one = |path: &Path| {
            matches!(&path[..], [krate, item, ..]
                if krate == "sqlx" && (item.starts_with("query") || item == "raw_sql"))
        };
        self.0
            .iter()
            .filter(|(_, module)| {
                module.literals.iter().any(is_statement) || module.paths.iter().any(runs_one)
            })
            .filter_map(|(name, _)| name.first().map(String::as_str))
            .collect()
    }

    /// The module that defines what `path` means in the module `from`, seen through re-exports.
    /// `None` if it is another crate's, or a local name.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Path> {
        let mut at = from.to_vec();
        for (index, name) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(name)].concat();
            match name.as_str() {
                "crate" => at.clear(),
                "super" => drop(at.pop()),
                "self" => {}
                _ if self.0.contains_key(&child) => at = child,
                _ => match self.0[&at].imports.get(name) {
                    // Not `use name;` or `use name::name;`, which lead to another crate.
                    Some(import) if import[0] != *name => {
                        return self.resolve(&at, &[import, &path[index + 1..]].concat());
                    }
                    _ => return (index > 0).then_some(at),
                },
            }
        }
        Some(at)
    }

    fn scan(
        &mut self,
        name: &[String],
        tokens: TokenStream,
        read: &dyn Fn(&str) -> Option<String>,
    ) {
        self.0.entry(name.to_vec()).or_default();
        let tokens: Vec<_> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        while let Some((token, after)) = rest.split_first() {
            let module = self.0.get_mut(name).unwrap();
            rest = match (token, after) {
                (TokenTree::Group(group), _) if is_doc(group) => after,
                (TokenTree::Group(group), _) if is_for_tests(group) => skip_item(after),
                (TokenTree::Group(group), _) => {
                    self.scan(name, group.stream(), read);
                    after
                }
                (TokenTree::Literal(literal), _) => {
                    module.literals.push(literal.to_string());
                    after
                }
                (TokenTree::Ident(word), [TokenTree::Ident(child), body, after @ ..])
                    if word == "mod" =>
                {
                    let child = [name, &[child.to_string()]].concat();
                    let tokens = match body {
                        TokenTree::Group(body) => body.stream(),
                        _ => {
                            let stem = child.join("/");
                            let text = read(&format!("{stem}.rs"))
                                .or_else(|| read(&format!("{stem}/mod.rs")));
                            text.expect(&stem).parse().unwrap()
                        }
                    };
                    self.scan(&child, tokens, read);
                    after
                }
                (TokenTree::Ident(word), _) if word == "use" => {
                    let after_item = skip_item(after);
                    module.import(Vec::new(), &after[..after.len() - after_item.len()]);
                    after_item
                }
                (TokenTree::Ident(_), _) => {
                    let (path, after) = take_path(rest);
                    if path.len() > 1 {
                        module.paths.push(path);
                    }
                    after
                }
                (TokenTree::Punct(_), _) => after,
            };
        }
    }
}

impl Module {
    /// Takes in what follows `use`, or an entry between its braces.
    fn import(&mut self, mut path: Path, tokens: &[TokenTree]) {
        let (more, rest) = take_path(tokens);
        path.extend(more.into_iter().filter(|name| name != "self"));
        match rest {
            [_, _, TokenTree::Group(entries), ..] => {
                let entries: Vec<_> = entries.stream().into_iter().collect();
                for entry in entries
                    .split(|token| is(token, ','))
                    .filter(|entry| !entry.is_empty())
                {
                    self.import(path.clone(), entry);
                }
                return;
            }
            [TokenTree::Ident(_as), TokenTree::Ident(alias), ..] => {
                self.imports.insert(alias.to_string(), path.clone());
            }
            _ => {
                if let Some(name) = path.last() {
                    self.imports.insert(name.clone(), path.clone());
                }
            }
        }
        self.paths.push(path);
    }
}

/// Splits `a::b::c` off the start of `tokens`.
fn take_path(tokens: &[TokenTree]) -> (Path, &[TokenTree]) {
    let [TokenTree::Ident(first), rest @ ..] = tokens else {
        return (Vec::new(), tokens);
    };
    let (mut path, mut rest) = (vec![first.to_string()], rest);
    while let [a, b, TokenTree::Ident(name), after @ ..] = rest
        && is(a, ':')
        && is(b, ':')
    {
        path.push(name.to_string());
        rest = after;
    }
    (path, rest)
}

/// What follows the first item of `tokens`, which ends with a semicolon or a body.
fn skip_item(tokens: &[TokenTree]) -> &[TokenTree] {
    let is_end = |token: &TokenTree| {
        is(token, ';')
            || matches!(token, TokenTree::Group(body) if body.delimiter() == Delimiter::Brace)
    };
    tokens
        .iter()
        .position(is_end)
        .map_or(&[], |end| &tokens[end + 1..])
}

fn is(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == character)
}

fn is_doc(group: &proc_macro2::Group) -> bool {
    group.to_string().starts_with("[doc ")
}

fn is_for_tests(group: &proc_macro2::Group) -> bool {
    group.delimiter() == Delimiter::Bracket && group.to_string().replace(' ', "") == "[cfg(test)]"
}
