// One thread of a team. Its first message has the module, and each later one names an export to call.

import { importFromNode, instantiate, isNode } from "./engine.js";

let core;

async function perform({ module, memory, stack, name, values }) {
  if (!module) return core[name](...values);
  core = await instantiate(module, memory);
  core.__stack_pointer.value = stack;
}

function listenTo(port) {
  port.onmessage = ({ data }) =>
    perform(data).then(
      (result) => port.postMessage({ result }),
      (error) => port.postMessage({ error: error.message }),
    );
  port.onmessageerror = () => port.postMessage({ error: "the page may not share its memory" });
}

if (isNode) importFromNode("node:worker_threads").then(({ parentPort }) => listenTo(parentPort));
else listenTo(self);
