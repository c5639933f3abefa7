// What the JavaScript engine can do, and which of a package's builds suits it.

export const isNode = Boolean(globalThis.process?.versions?.node) && !globalThis.document;

/** The name is a variable, so that a bundler for the browser leaves it alone. */
export const importFromNode = (name) => import(/* @vite-ignore */ /* webpackIgnore: true */ name);

/** A module that exports `f`, which returns the first 32 bits of the vector that these instructions leave. */
function probe(...instructions) {
  const header = [0, 0x61, 0x73, 0x6d, 1, 0, 0, 0];
  const types = [0x01, 5, 1, 0x60, 0, 1, 0x7f]; // () -> i32
  const functions = [0x03, 2, 1, 0];
  const exports = [0x07, 5, 1, 1, 0x66, 0, 0];
  const body = [0, ...instructions, 0xfd, 0x1b, 0, 0x0b]; // no locals, and at the end i32x4.extract_lane 0
  const code = [0x0a, body.length + 2, 1, body.length, ...body];
  return Uint8Array.of(...header, ...types, ...functions, ...exports, ...code);
}

const splat = (...signedLeb) => [0x41, ...signedLeb, 0xfd, 0x0f]; // i8x16.splat(i32.const)
const [ZEROS, ONES, MINUS_ONES, LOWEST] = [splat(0), splat(1), splat(0x7f), splat(0x80, 0x7f)];
const dot = (a, b) => probe(...a, ...b, ...ZEROS, 0xfd, 0x93, 0x02); // i32x4.relaxed_dot_i8x16_i7x16_add_s
const resultOf = (bytes) => new WebAssembly.Instance(new WebAssembly.Module(bytes)).exports.f();

const FEATURES = {
  simd128: () => WebAssembly.validate(probe(...ZEROS)),
  relaxed_simd: () => WebAssembly.validate(dot(ZEROS, ZEROS)),
  // An engine that lacks such an instruction adds pairs of products in 16 bits, where these overflow.
  // VNNI gives the first sum, and Arm's sdot the second.
  native_dot: () =>
    resultOf(dot(LOWEST, MINUS_ONES)) === 4 * -128 * 255 || resultOf(dot(LOWEST, LOWEST)) === 4 * -128 * -128,
};

const hasAll = (features) => features.every((feature) => FEATURES[feature]());

/** `builds` has one for each instruction set, best first. `isa` may insist on one. */
export async function chooseBuild(builds, isa) {
  if (typeof WebAssembly === "undefined") {
    throw new Error("WebAssembly is missing or switched off here, and the model needs it");
  }
  const wanted = builds.filter((build) => isa === undefined || build.isa === isa);
  if (!wanted.length) {
    throw new Error(`the model was compiled for ${builds.map((build) => build.isa).join(" and ")}, not for ${isa}`);
  }
  if (!FEATURES.simd128()) {
    throw new Error(
      "this browser has no WebAssembly SIMD, which the model needs: Chrome 91, Firefox 90 and Safari 16.4 have it",
    );
  }
  const runnable = wanted.filter((build) => hasAll(build.features));
  if (!runnable.length) {
    throw new Error("this engine has no relaxed SIMD: use a build for simd128, which a plain --target wasm includes");
  }
  const build = runnable.find((each) => hasAll(each.paysWith)) ?? runnable[0];
  if (!hasAll(build.paysWith)) await avoidFaultyDot();
  return build;
}

/** Where it must emulate the dot product, the baseline compiler of Node 20's V8 overwrites the sums. */
async function avoidFaultyDot() {
  if (resultOf(dot(ONES, ONES)) === 4) return;
  if (!isNode) throw new Error("this browser's relaxed dot product gives wrong results: use a build for simd128");
  (await importFromNode("node:v8")).setFlagsFromString("--no-liftoff");
}

const PAGE_BYTES = 1 << 16;
const MOST_PAGES = 1 << 15; // 2 GiB, so that every address is a positive integer

export function outOfMemory(purpose, bytes) {
  return new Error(`there is not enough memory for ${purpose}: the model needs ${Math.ceil(bytes / 2 ** 20)} MiB`);
}

/** A page may have shared memory even where it may not share it, so one module serves with and without threads. */
export function newMemory(bytes) {
  const initial = Math.ceil(bytes / PAGE_BYTES);
  let cause;
  // The whole maximum is reserved at once, and a phone may refuse that.
  for (let maximum = MOST_PAGES; maximum >= initial; maximum >>= 1) {
    try {
      return new WebAssembly.Memory({ initial, maximum, shared: true });
    } catch (error) {
      cause = error;
    }
  }
  throw new Error(`there is not enough memory for the model: ${cause.message}`, { cause });
}

export async function instantiate(module, memory) {
  const instance = await WebAssembly.instantiate(module, { env: { memory, milliseconds: () => performance.now() } });
  return instance.exports;
}

/** Workers can share memory only on a page that is cross-origin isolated. */
export async function usableThreads() {
  if (isNode) return (await importFromNode("node:os")).availableParallelism();
  return globalThis.crossOriginIsolated && globalThis.Worker ? navigator.hardwareConcurrency || 1 : 1;
}
