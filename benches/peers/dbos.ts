// DBOS: a workflow of three steps, on a queue that is polled every 10 ms.
import { DBOS, DBOSClient } from "@dbos-inc/dbos-sdk";
import { bench, payload, type Payload } from "./harness.ts";

async function launch(url: string, lastStage: () => void): Promise<void> {
  const three = async (value: Payload): Promise<Payload> => {
    for (const name of ["a", "b", "c"]) value = await DBOS.runStep(async () => value, { name });
    lastStage();
    return value;
  };
  DBOS.registerWorkflow(three, { name: "three" });
  DBOS.setConfig({ name: "bench", applicationVersion: "1", systemDatabaseUrl: url, systemDatabasePoolSize: 20, enableOTLP: false, logLevel: "error" });
  await DBOS.launch();
}

await bench({
  unfinished: "SELECT 1 FROM dbos.workflow_status WHERE status IN ('ENQUEUED', 'PENDING', 'ERROR') LIMIT 1",
  worker: launch,
  async producer(url) {
    await launch(url, () => {});
    await DBOS.registerQueue("q", { workerConcurrency: 200, minPollingIntervalMs: 10 });
    await DBOS.shutdown();
    const client = await DBOSClient.create({ systemDatabaseUrl: url });
    return { create: (i) => client.enqueue({ workflowName: "three", queueName: "q" }, payload(i)), close: () => client.destroy() };
  },
});
