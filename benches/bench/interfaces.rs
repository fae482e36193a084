//! The CLI, the API and the console, on a database with millions of runs.

use std::process::Stdio;
use std::time::{Duration, Instant};

use tokio::process::Command;

use crate::Result;
use crate::rig::{Database, payload, percentile, program};

async fn median_ms(mut call: impl AsyncFnMut() -> Result) -> Result<f64> {
    let mut samples = vec![];
    for _ in 0..5 {
        let began = Instant::now();
        call().await?;
        samples.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(percentile(&mut samples, 0.5))
}

fn hostpool(url: &str, arguments: &str) -> Result<Command> {
    let mut command = Command::new(program("hostpool")?);
    command
        .args(arguments.split(' '))
        .env("DATABASE_URL", url)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
    Ok(command)
}

pub async fn run(database: &mut Database) -> Result {
    let url = database.url.clone();
    let cli = async |arguments: &str| -> Result {
        if hostpool(&url, arguments)?.status().await?.success() {
            Ok(())
        } else {
            Err(format!("`hostpool {arguments}` failed").into())
        }
    };
    println!("\n| Among 2.5 million runs | ms |\n|---|--:|");
    for arguments in [
        "run list",
        "run list --status CANCELLED",
        "run list --status RUNNING",
        "run list --status PENDING",
        "workflow versions",
    ] {
        println!(
            "| `hostpool {arguments}` | {:.0} |",
            median_ms(async || cli(arguments).await).await?
        );
    }

    let address = std::net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let _server = hostpool(&url, &format!("serve --listen {address}"))?.spawn()?;
    while tokio::net::TcpStream::connect(address).await.is_err() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let http = reqwest::Client::builder().no_proxy().build()?;
    let run = database.client.list(&Default::default()).await?[0].run_id;
    let paths = format!(
        "/v1/runs /v1/runs?status=CANCELLED /v1/runs?status=RUNNING /v1/runs/{run} /v1/versions /v1/hosts / /runs /runs/{run} /workflows /hosts /events"
    );
    for path in paths.split(' ') {
        let get = async || -> Result {
            http.get(format!("http://{address}{path}"))
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?;
            Ok(())
        };
        println!(
            "| `GET {}` | {:.0} |",
            path.replace(&run.to_string(), "ID"),
            median_ms(get).await?
        );
    }
    let caller = async |caller: usize| -> Result {
        for i in 0..1000 {
            let run = serde_json::json!({"workflow": "noop3", "input": payload(caller * 1000 + i)});
            http.post(format!("http://{address}/v1/runs"))
                .json(&run)
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?;
        }
        Ok(())
    };
    let began = Instant::now();
    futures::future::try_join_all((0..8).map(&caller)).await?;
    println!(
        "\nPOST /v1/runs from 8 callers: {:.0} a second",
        8000.0 / began.elapsed().as_secs_f64()
    );

    for runs in [10_000, 100_000] {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(
            &file,
            (0..runs)
                .map(|i| format!("{}\n", payload(i)))
                .collect::<String>(),
        )?;
        let began = Instant::now();
        cli(&format!(
            "run create noop3 --batch {}",
            file.path().display()
        ))
        .await?;
        println!(
            "run create --batch of {runs}: {:.2} s",
            began.elapsed().as_secs_f64()
        );
    }
    for age in ["29d", "19d"] {
        let (before, began) = (
            database.number("SELECT count(*) FROM result").await?,
            Instant::now(),
        );
        cli(&format!("run purge --older-than {age}")).await?;
        let seconds = began.elapsed().as_secs_f64();
        println!(
            "run purge of {}: {seconds:.2} s",
            before - database.number("SELECT count(*) FROM result").await?
        );
    }
    database.print_statements().await
}
