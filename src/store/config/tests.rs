//! URLs and variables, as tables.

use proptest::prelude::*;

use super::*;

fn read(url: &str, variables: &[(&str, &str)]) -> Result<Target, String> {
    Target::new(&DatabaseConfig::new(""), url, |name| {
        let variable = variables.iter().find(|(known, _)| *known == name);
        variable.map(|(_, value)| value.to_string())
    })
}

fn servers(target: &Target) -> String {
    let servers: Vec<_> = target.servers.iter().map(Server::to_string).collect();
    servers.join(" ")
}

fn only(file: &str, checks_name: bool) -> Tls {
    let roots = Roots::Given(Pem::File(file.into()));
    Tls::Only { roots, checks_name }
}

#[test]
fn hosts_and_ports_are_read_as_libpq_reads_them() {
    for (url, expected) in [
        ("postgres://u@/db?host=/run/pg", "/run/pg/.s.PGSQL.5432"),
        ("postgres://%2Frun%2Fpg:7/db", "/run/pg/.s.PGSQL.7"),
        (
            "postgres://u:p@a:1,b,[::1]:3,[::2]/db",
            "a:1 b:5432 [::1]:3 [::2]:5432",
        ),
        ("postgresql:///db?host=a,b&port=7", "a:7 b:7"),
        ("postgres://a:1/db?host=b&port=2", "b:2"),
        ("postgres://?hostaddr=127.0.0.2", "127.0.0.2:5432"),
        ("postgres://a?user=me@azure&password=x@y/z?#", "a:5432"),
        (
            "\u{feff}postgres://u:p@ss#@a/db?schema=public&sslsni=1\r\n",
            "a:5432",
        ),
    ] {
        assert_eq!(servers(&read(url, &[]).unwrap()), expected, "{url}");
    }
    let variables = [("PGHOST", "a,b"), ("PGPORT", "1,2")];
    assert_eq!(
        servers(&read("postgres:///db", &variables).unwrap()),
        "a:1 b:2"
    );
}

#[test]
fn only_short_host_names_get_the_domain() {
    let config = DatabaseConfig {
        short_host_domain: Some("shop.svc".into()),
        ..DatabaseConfig::new("")
    };
    let target = Target::new(&config, "postgres://a,b.c,localhost,[::1]/?port=1", |_| {
        None
    });
    assert_eq!(
        servers(&target.unwrap()),
        "a.shop.svc:1 b.c:1 localhost:1 [::1]:1"
    );
}

#[test]
fn a_request_for_security_is_honoured() {
    let system = Tls::Only {
        roots: Roots::System,
        checks_name: true,
    };
    for (query, variables, expected) in [
        ("", &[][..], Tls::Preferred),
        ("ssl=true", &[], Tls::Unverified),
        ("ssl=true", &[("PGSSLMODE", "disable")], Tls::Unverified),
        ("ssl=true&sslmode=verify-full", &[], Tls::Public),
        ("ssl=false", &[], Tls::Preferred),
        ("requiressl=1", &[], Tls::Unverified),
        ("sslnegotiation=direct", &[], Tls::Unverified),
        ("sslaccept=strict", &[], Tls::Public),
        ("sslmode=require&channel_binding=require", &[], Tls::Public),
        ("sslmode=verify-ca", &[], Tls::Public),
        ("sslrootcert=system", &[], system),
        ("sslmode=require&sslrootcert=/ca", &[], only("/ca", true)),
        ("sslmode=verify-ca&sslrootcert=/ca", &[], only("/ca", false)),
        ("sslmode=disable&sslrootcert=/ca", &[], Tls::Off),
        ("sslmode=require&host=/run/pg", &[], Tls::Off),
        (
            "sslmode=require",
            &[("PGSSLROOTCERT", "/ca")],
            only("/ca", false),
        ),
        ("", &[("PGSSLMODE", "verify-full")], Tls::Public),
        ("", &[("PGREQUIRESSL", "1")], Tls::Unverified),
        ("", &[("PGCHANNELBINDING", "require")], Tls::Public),
        ("sslmode=disable", &[("PGSSLMODE", "require")], Tls::Off),
        (
            "gssencmode=disable",
            &[("PGGSSENCMODE", "require")],
            Tls::Preferred,
        ),
    ] {
        let target = read(&format!("postgres://a/db?{query}"), variables).unwrap();
        assert_eq!(target.servers[0].tls, expected, "{query} {variables:?}");
    }
}

#[test]
fn a_request_for_security_that_cannot_be_honoured_is_refused_by_name() {
    for query in [
        "channel_binding=require&sslmode=disable",
        "channel_binding=require&host=/run/pg",
        "channel_binding=required",
        "ssl=true&sslmode=disable",
        "ssl=on",
        "sslmode=required",
        "SSLMODE=require",
        "ssl_mode=require",
        "tls=true",
        "gssencmode=require",
        "require_auth=scram-sha-256",
        "requirepeer=postgres",
        "sslcrl=/crl",
        "sslcertmode=require",
        "ssl_min_protocol_version=TLSv1.3",
        "service=billing",
    ] {
        let problem = read(&format!("postgres://a/db?{query}"), &[])
            .err()
            .expect(query);
        assert!(
            problem.contains(query.split('=').next().unwrap()),
            "{problem}"
        );
    }
    for variable in [
        ("PGSSLMODE", "verify_full"),
        ("PGGSSENCMODE", "require"),
        ("PGREQUIREAUTH", "scram-sha-256"),
        ("PGSSLCRL", "/crl"),
        ("PGSERVICE", "billing"),
    ] {
        let problem = read("postgres://a/db", &[variable])
            .err()
            .expect(variable.0);
        assert!(problem.contains(variable.0), "{problem}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_part_of_a_password_is_taken_for_a_host_or_printed(
        password in "(QQ|77|tlsQQ|[@/#?&=:,%\\[\\]]){1,8}",
        rest in "(/db)?(\\?sslmode=require)?",
    ) {
        match read(&format!("postgres://user:{password}@host:1{rest}"), &[]) {
            Ok(target) => prop_assert_eq!(servers(&target), "host:1"),
            Err(problem) => {
                prop_assert!(problem.contains("percent-encode"), "{problem}");
                prop_assert!(!problem.contains("QQ") && !problem.contains("77"), "{problem}");
            }
        }
    }
}
