// Reads a package's files, from a server or, in Node, from the disk.

import { importFromNode, isNode } from "./engine.js";

const ADVICE = "copy the whole package again, or recompile it";
const WEIGHTS_FAULTS = { 3: "is damaged or belongs to another build", 4: "is damaged" }; // by the core's WeightsState

export const damaged = (source, fault, cause) => new Error(`${source} ${fault}: ${ADVICE}`, { cause });

const isBytes = (source) => ArrayBuffer.isView(source) || source instanceof ArrayBuffer;
export const bytesOf = (data) =>
  ArrayBuffer.isView(data) ? new Uint8Array(data.buffer, data.byteOffset, data.byteLength) : new Uint8Array(data);

async function* chunksAt(url, signal) {
  if (isNode && !/^(https?|data|blob):/.test(url)) {
    const { createReadStream } = await importFromNode("node:fs");
    yield* createReadStream(/^file:/.test(url) ? new URL(url) : url, { highWaterMark: 1 << 20, signal });
    return;
  }
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(`the server answered ${response.status} ${response.statusText}`.trim());
  if (response.headers.get("Content-Type")?.startsWith("text/html")) {
    throw new Error("the server sent a web page in its place. Before Vite 8, list the package in optimizeDeps.exclude");
  }
  const reader = response.body.getReader(); // Safari cannot iterate over a stream
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) yield chunk.value;
}

/** A file of a known size. It is requested at once, so that it arrives while there is no memory for it yet. */
export class Download {
  #chunks;
  #first;

  /** `source` is a URL, a path in Node, or the bytes themselves. */
  constructor(source, size, signal) {
    this.name = isBytes(source) ? "the block of weights" : (source.href ?? source);
    if (typeof this.name !== "string") {
      throw new TypeError("weights must be a URL, a path, an ArrayBuffer or a view of one");
    }
    this.size = size;
    this.#chunks = isBytes(source) ? [bytesOf(source)].values() : chunksAt(this.name, signal);
    this.#first = this.#next();
    this.#first.catch(() => {}); // `into` reports it
  }

  async #next() {
    try {
      return (await this.#chunks.next()).value;
    } catch (cause) {
      throw new Error(`cannot load ${this.name}: ${cause.message}`, { cause });
    }
  }

  async into(target, onProgress) {
    const total = this.size;
    let loaded = 0;
    for (let chunk = await this.#first; chunk; chunk = await this.#next()) {
      if (loaded + chunk.length > total) throw damaged(this.name, `has more than the ${total} bytes that it should`);
      target.set(chunk, loaded);
      loaded += chunk.length;
      onProgress?.({ loaded, total });
    }
    if (loaded < total) throw damaged(this.name, `has ${loaded} bytes in place of ${total}`);
    return target;
  }
}

export async function compileKernels(download) {
  const bytes = await download.into(new Uint8Array(download.size));
  try {
    return await WebAssembly.compile(bytes);
  } catch (cause) {
    throw new Error(`cannot compile ${download.name}: ${cause.message}`, { cause });
  }
}

export function checkWeights(core, download) {
  const fault = WEIGHTS_FAULTS[core.checkWeights()];
  if (fault) throw damaged(download.name, fault);
}
