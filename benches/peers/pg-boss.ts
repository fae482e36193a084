// pg-boss: the handler gets a whole batch and enqueues all its successors in one call, its fastest way to chain jobs.
import { PgBoss, type ConstructorOptions } from "pg-boss";
import { bench, payload, STAGES, type Payload } from "./harness.ts";

type Job = Payload & { stage: number };
const first = (i: number): Job => ({ ...payload(i), stage: 1 });
const tuning = { batchSize: 500, localConcurrency: 2, burstWhenBatchFull: true, pollingIntervalSeconds: 0.5, notifyPollingIntervalSeconds: 0.5 };

async function open(options: ConstructorOptions): Promise<PgBoss> {
  const boss = new PgBoss(options);
  boss.on("error", (error: Error) => console.error(error.message));
  return boss.start();
}

await bench({
  unfinished: "SELECT 1 FROM pgboss.job WHERE name = 'q' AND state <> 'completed' LIMIT 1",
  async worker(connectionString, lastStage) {
    const boss = await open({ connectionString, useListenNotify: true });
    await boss.work<Job>("q", tuning, async (jobs) => {
      const next = jobs.filter((job) => job.data.stage < STAGES).map((job) => ({ data: { ...job.data, stage: job.data.stage + 1 } }));
      if (next.length) await boss.insert("q", next);
      for (let i = next.length; i < jobs.length; i++) lastStage();
    });
  },
  async producer(connectionString) {
    const boss = await open({ connectionString, supervise: false, schedule: false });
    await boss.createQueue("q", { notify: true });
    return {
      create: (i) => boss.send("q", first(i)),
      createMany: (n) => boss.insert("q", Array.from({ length: n }, (_, i) => ({ data: first(i) }))),
      close: () => boss.stop({ graceful: false }),
    };
  },
});
