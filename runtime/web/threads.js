// The threads that run a model. A team's threads wait for each other, so the caller's own is never one of a team.

import { importFromNode, isNode } from "./engine.js";

/** With one thread there is nothing to wait for, so the caller does the work itself. */
export function alone(core) {
  return { count: 1, call: (name, ...values) => core[name](...values), stop() {} };
}

/** Calls `onAnswer` with each of the worker's messages, and with an `error` if it dies. */
async function newWorker(onAnswer) {
  if (isNode) {
    const threads = await importFromNode("node:worker_threads");
    const worker = new threads.Worker(new URL("./worker.js", import.meta.url), { execArgv: [] });
    return worker.on("message", onAnswer).on("error", (error) => onAnswer({ error: error.message }));
  }
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" }); // as bundlers expect it
  worker.onmessage = (event) => onAnswer(event.data);
  worker.onerror = (event) => onAnswer({ error: event.message ?? "worker.js could not be loaded" });
  worker.onmessageerror = () => onAnswer({ error: "the answer of a worker could not be read" });
  return worker;
}

/** The first worker leads each call. The others stay in the core's `serve`. */
export class Team {
  #workers = [];
  #waiting = new Map(); // for each worker that has been asked something, how to settle that
  #failure = null;

  /** Null, with a warning, if the page may not start workers, as when the package comes from another origin. */
  static async start(module, memory, count, newStack) {
    const team = new Team();
    try {
      const stacks = Array.from({ length: count }, () => newStack());
      if (stacks.includes(0)) throw new Error("there is no memory for their stacks");
      while (team.count < count) await team.#addWorker();
      await Promise.all(
        team.#workers.map((worker, index) => team.#ask(worker, { module, memory, stack: stacks[index] })),
      );
    } catch (error) {
      console.warn(`The model runs on one thread, as its workers did not start: ${error.message}`);
      team.stop();
      return null;
    }
    for (let index = 1; index < team.count; index++) {
      team.#workers[index].postMessage({ name: "serve", values: [index] });
    }
    return team;
  }

  get count() {
    return this.#workers.length;
  }

  call(name, ...values) {
    return this.#ask(this.#workers[0], { name, values });
  }

  stop(reason = new Error("the model has been disposed of")) {
    this.#failure ??= reason;
    for (const worker of this.#workers) worker.terminate();
    for (const { reject } of this.#waiting.values()) reject(this.#failure);
    this.#waiting.clear();
  }

  async #addWorker() {
    const worker = await newWorker(({ result, error }) => {
      if (error !== undefined) return this.stop(new Error(`one of the model's threads failed: ${error}`));
      worker.unref?.(); // an idle model does not keep Node running
      this.#waiting.get(worker)?.resolve(result);
      this.#waiting.delete(worker);
    });
    this.#workers.push(worker);
  }

  #ask(worker, message) {
    return new Promise((resolve, reject) => {
      if (this.#failure) return reject(this.#failure);
      this.#waiting.set(worker, { resolve, reject });
      worker.ref?.();
      worker.postMessage(message);
    });
  }
}
