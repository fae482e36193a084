// graphile-worker: each job adds the next, with the settings that its documentation gives for speed.
import { Logger, makeWorkerUtils, run } from "graphile-worker";
import { bench, payload, STAGES, type Payload } from "./harness.ts";

type Job = Payload & { stage: number };
const first = (i: number): Job => ({ ...payload(i), stage: 1 });
const tuning = { concurrentJobs: 24, maxPoolSize: 25, localQueue: { size: 500 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
const logger = new Logger(() => (level: string, message: string) => void (level === "error" && console.error(message)));

await bench({
  unfinished: "SELECT 1 FROM graphile_worker._private_jobs LIMIT 1",
  worker: (connectionString, lastStage) => run({
    logger,
    crontab: "",
    preset: { worker: { connectionString, ...tuning } },
    taskList: {
      async stage(data, helpers) {
        const job = data as Job;
        if (job.stage < STAGES) await helpers.addJob("stage", { ...job, stage: job.stage + 1 });
        else lastStage();
      },
    },
  }),
  async producer(connectionString) {
    const utils = await makeWorkerUtils({ connectionString, logger });
    await utils.migrate();
    return {
      create: (i) => utils.addJob("stage", first(i)),
      createMany: (n) => utils.addJobs(Array.from({ length: n }, (_, i) => ({ identifier: "stage", payload: first(i) }))),
      close: async () => utils.release(),
    };
  },
});
