// Measures one peer and prints one JSON line, by the method of ../bench/core.rs. The parent makes a scratch database,
// enqueues and observes; the same file, forked, is the one worker.
//   DATABASE_URL  a role that may create databases, on a server with pg_stat_statements preloaded
//   N             runs to drain; with 0 it measures the idle worker and then one run at a time
import { fork } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

export const STAGES = 3;
export type Payload = { i: number; data: string };
export const payload = (i: number): Payload => ({ i, data: "hello world" });
const [IDLE_SECONDS, WARM_UP, SAMPLES, LIMIT_MS] = [10, 20, 300, 120_000];

interface Producer {
  create(i: number): Promise<unknown>;
  createMany?(n: number): Promise<unknown>;
  close(): Promise<unknown> | void;
}

interface Peer {
  /** Starts the engine. A run's last handler calls `lastStage`. */
  worker(url: string, lastStage: () => void): Promise<unknown>;
  /** Migrates, and returns a way to create runs. */
  producer(url: string): Promise<Producer>;
  /** SQL that returns a row while any run is not durably complete. */
  unfinished: string;
}

type Order = { url?: string; expect: number };

export async function bench(peer: Peer): Promise<void> {
  if (process.send) return serve(peer, process.send.bind(process));
  const admin = new pg.Client(process.env.DATABASE_URL);
  await admin.connect();
  const name = `peer_${process.pid}`;
  await admin.query(`CREATE DATABASE ${name}`);
  const url = Object.assign(new URL(process.env.DATABASE_URL ?? ""), { pathname: `/${name}` }).href;
  console.log(JSON.stringify(await measure(peer, url, Number(process.env.N))));
  await admin.query(`DROP DATABASE ${name} WITH (FORCE)`);
  process.exit();
}

function serve(peer: Peer, send: (message: string) => void): void {
  let left = 0;
  process.on("disconnect", () => process.exit());
  process.on("message", async (order: Order) => {
    left = order.expect;
    if (order.url) await peer.worker(order.url, () => void (--left === 0 && send("last")));
    send("ack");
  });
  send("loaded");
}

/** Creates `n` runs from eight callers at once, one run to a call. */
async function createEach(producer: Producer, n: number): Promise<void> {
  let next = 0;
  await Promise.all(Array.from({ length: 8 }, async () => { while (next < n) await producer.create(next++); }));
}

async function measure(peer: Peer, url: string, n: number): Promise<Record<string, number>> {
  const db = new pg.Client(url);
  await db.connect();
  await db.query("CREATE EXTENSION pg_stat_statements");
  const statements = async (): Promise<number> => (await db.query(`SELECT coalesce(sum(calls), 0)::float8 AS calls
    FROM pg_stat_statements JOIN pg_database d ON d.oid = dbid WHERE datname = current_database() AND query !~ 'pg_stat_statements'`)).rows[0].calls;
  const figures: Record<string, number> = {};
  const producer = await peer.producer(url);
  if (n) {
    const began = performance.now();
    await (producer.createMany?.(n) ?? createEach(producer, n));
    if (!producer.createMany) figures["creates/s"] = (n * 1000) / (performance.now() - began);
    await db.query("ANALYZE");
  }

  const child = fork(process.argv[1], { stdio: ["ignore", 2, 2, "ipc"] });
  child.on("message", (message: string) => child.emit(message));
  const heard = (message: string): Promise<unknown> => once(child, message, { signal: AbortSignal.timeout(LIMIT_MS) });
  const megabytes = (key: string): number => Number(readFileSync(`/proc/${child.pid}/status`, "utf8").match(`${key}:\\s+(\\d+)`)?.[1]) / 1024;
  // The worker's message says when to look; the database says when it is done.
  const finished = async (): Promise<void> => {
    await heard("last");
    while ((await db.query(peer.unfinished)).rowCount);
  };
  await heard("loaded");
  const began = performance.now();
  child.send({ url, expect: n } satisfies Order);
  await Promise.all([heard("ack"), n && finished()]);

  if (n) {
    figures["stages/s"] = (n * STAGES * 1000) / (performance.now() - began);
    figures["draining MB"] = megabytes("VmHWM");
  } else {
    await sleep(1000);
    const before = await statements();
    await sleep(IDLE_SECONDS * 1000);
    figures["idle statements/s"] = ((await statements()) - before) / IDLE_SECONDS;
    figures["idle MB"] = megabytes("VmRSS");
    const samples: number[] = [];
    for (let i = 0; i < WARM_UP + SAMPLES; i++) {
      child.send({ expect: 1 } satisfies Order);
      await heard("ack");
      await sleep(5 + Math.random() * 10); // so as not to lock on to a timer's phase
      const created = performance.now();
      await Promise.all([finished(), producer.create(i)]);
      if (i >= WARM_UP) samples.push(performance.now() - created);
    }
    samples.sort((a, b) => a - b);
    figures["p50 ms"] = samples[Math.ceil(0.5 * SAMPLES) - 1];
    figures["p99 ms"] = samples[Math.ceil(0.99 * SAMPLES) - 1];
  }
  child.kill("SIGKILL");
  await producer.close();
  await db.end();
  return figures;
}
