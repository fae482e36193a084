// Restate: one parent starts N children that pass their input on, and awaits them all. Prints one JSON line.
// Run it in a network namespace of its own: the ports are fixed, and the server tries to reach the internet.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import http2 from "node:http2";
import { setTimeout as sleep } from "node:timers/promises";
import * as restate from "@restatedev/restate-sdk";

const [ingress, admin, fabric] = ["127.0.0.1:18080", "127.0.0.1:19070", "127.0.0.1:15122"];
const SERVICE_PORT = 19080;

async function post(address: string, path: string, body: unknown): Promise<unknown> {
  const headers = { "content-type": "application/json" };
  const reply = await fetch(`http://${address}${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  if (!reply.ok) throw new Error(`${path}: ${reply.status} ${await reply.text()}`);
  return reply.json();
}

/** Repeats a call while the server starts. */
async function whenReady(call: () => Promise<unknown>): Promise<unknown> {
  for (let tries = 1; ; tries++) {
    try {
      return await call();
    } catch (error) {
      if (tries > 200) throw error;
      await sleep(200);
    }
  }
}

const child = restate.service({
  name: "child",
  handlers: { pass: async (_: restate.Context, value: number): Promise<number> => value },
});
const parent = restate.service({
  name: "parent",
  handlers: {
    async fan(context: restate.Context, count: number): Promise<number> {
      const calls = Array.from({ length: count }, (_, index) => context.serviceClient(child).pass(index));
      return (await restate.RestatePromise.all(calls)).length;
    },
  },
});
const handler = restate.createEndpointHandler({ services: [parent, child], logger: () => {} });
const service = http2.createServer(handler).listen(SERVICE_PORT, "127.0.0.1");
await once(service, "listening");

// On the same disk as the benchmark's PostgreSQL.
const folder = mkdtempSync("/var/tmp/restate-");
const server = spawn(`node_modules/@restatedev/restate-server-linux-${process.arch}/bin/restate-server`, {
  stdio: ["ignore", "ignore", "inherit"],
  env: {
    RESTATE_BASE_DIR: folder,
    RESTATE_DISABLE_TELEMETRY: "true",
    DO_NOT_TRACK: "1",
    RUST_LOG: "error",
    RESTATE_DEFAULT_NUM_PARTITIONS: process.env.PARTITIONS ?? "2",
    RESTATE_BIND_IP: "127.0.0.1",
    RESTATE_BIND_ADDRESS: fabric,
    RESTATE_ADVERTISED_HOST: "127.0.0.1",
    RESTATE_ADVERTISED_ADDRESS: `http://${fabric}`,
    RESTATE_INGRESS__BIND_ADDRESS: ingress,
    RESTATE_ADMIN__BIND_ADDRESS: admin,
  },
});
process.on("exit", () => {
  server.kill("SIGKILL");
  rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
});

const uri = `http://127.0.0.1:${SERVICE_PORT}`;
await whenReady(() => post(admin, "/deployments", { uri }));
// This also warms up Node's compiler.
await whenReady(() => post(ingress, "/parent/fan", 1000));

const count = Number(process.env.N);
const began = performance.now();
if ((await post(ingress, "/parent/fan", count)) !== count) throw new Error("a child is missing");
console.log(JSON.stringify({ seconds: (performance.now() - began) / 1000 }));
process.exit();
