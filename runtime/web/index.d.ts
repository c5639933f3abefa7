/** A neural network compiled by tnncc. */

/** The data is dense, in C order. */
export interface Tensor<Data> {
  data: Data;
  shape: number[];
}

export interface InputTensor<Data> {
  readonly data: Data;
  readonly shape: readonly number[];
}

export interface Inputs {
$inputs}

export interface Outputs {
$outputs}

/** The inputs beside the picture. */
export interface OtherInputs {
$other_inputs}

export interface TensorInfo {
  readonly name: string;
  readonly type: "float32" | "float64" | "float16" | "int8" | "uint8" | "int16" | "int32" | "int64" | "bool";
  /** If a size is dynamic, this is one shape that the model takes. */
  readonly shape: readonly number[];
  /** The least and the most along each axis. */
  readonly bounds: readonly (readonly [number, number])[];
}

/** RGBA bytes, as in an ImageData. */
export interface Picture {
  readonly data: ArrayLike<number> & ArrayBufferView;
  readonly width: number;
  readonly height: number;
}

/** Left, top, right and bottom, in pixels. */
export type Box = ArrayLike<number>;

export interface ImageOptions {
  /** The part of the upright picture to use, or a list with one for each item of the batch. */
  region?: Box | readonly Box[];
  /** Turns the picture clockwise before anything else. */
  rotation?: 0 | 90 | 180 | 270;
  inputs?: OtherInputs;
}

export interface Placed {
  /** For each picture, the `region` of it that was scaled to `box` in the input. */
  readonly placements: readonly { readonly region: Box; readonly box: Box }[];
  /** Maps x, y, x, y... from the input's pixels to those of the picture at `index` in the batch. */
  toFrame(points: ArrayLike<number>, index?: number): Float32Array;
}

export interface Profile {
  /** An index into `variants` in manifest.json, where the same steps are described. */
  variant: number;
  steps: { milliseconds: number; runs: number }[];
}

/** Calls may overlap. They run one after the other, and an input's array may be reused as soon as a call is made. */
export interface Model {
  readonly inputs: readonly TensorInfo[];
  readonly outputs: readonly TensorInfo[];
  /** What the ONNX file said about the model, such as its class names. */
  readonly metadata: Readonly<Record<string, string>>;
  readonly isa: "simd128" | "relaxed";
  readonly threads: number;
  run(inputs: Inputs): Promise<Outputs>;
  /** Runs on a picture, or on a list of them as a batch, preprocessed as declared at compile time. */
  runImage(picture: Picture | readonly Picture[], options?: ImageOptions): Promise<Outputs & Placed>;
  /** Runs once, as `run` does, and times each step. */
  profile(inputs: Inputs): Promise<Profile>;
  /** Stops the workers. The garbage collector can then free the memory. */
  dispose(): void;
}

export interface LoadOptions {
  /** 4 by default, and at most the number of CPUs. A page that is not cross-origin isolated gets 1. */
  threads?: number;
  /** For random ops. With no seed, each model differs. */
  seed?: number | bigint;
  /** By default, the fastest that the engine has. */
  isa?: "simd128" | "relaxed";
  /** Where weights.bin is, if not beside this module: a URL, a path in Node, or the file's bytes. */
  weights?: string | { readonly href: string } | ArrayBuffer | ArrayBufferView;
  /** Is called as the weights arrive, with counts of bytes. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
}

export function load(options?: LoadOptions): Promise<Model>;
