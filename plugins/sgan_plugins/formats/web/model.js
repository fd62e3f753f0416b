// Loads the model into ONNX Runtime Web, and draws its pictures.

import { latentOf } from "./seeds.js";

/**
 * @typedef {object} About The content of model.json.
 * @property {number} channels
 * @property {number} height
 * @property {number} width
 * @property {number} z_dim
 * @property {string[]} classes
 * @property {number[][] | null} label_sample
 * @property {{moves: "z" | "ws", step: number[] | number[][]}[]} directions
 *
 * @typedef {object} View All that decides a picture.
 * @property {number} seed
 * @property {number} step How far the walk has gone towards the next seed, from 0 to 1.
 * @property {number | null} label A class's number. Without one, seeds take the classes in turn.
 * @property {number} psi
 * @property {number[]} strengths One for each direction.
 */

/**
 * Fetches the runtime and the model, and returns the function that draws a view.
 * @param {"webgpu" | "wasm"} engine
 * @param {Record<string, number>} sizes The bytes of each file.
 * @param {(done: number, total: number) => void} report
 */
export async function load(engine, sizes, report) {
  let [done, total] = [0, 0];
  /** @param {string} name */
  async function fetchFile(name) {
    total += sizes[name];
    // The cache must ask the host first, or it could join the files of two exports.
    const response = await fetch(name, { cache: "no-cache" });
    if (!response.ok || !response.body) throw new Error(`${name} could not be loaded (${response.status})`);
    const counted = response.body.pipeThrough(
      new TransformStream({
        transform(chunk, stream) {
          done += chunk.length;
          report(done, total);
          stream.enqueue(chunk);
        },
      }),
    );
    const body = name.endsWith(".gzip") ? counted.pipeThrough(new DecompressionStream("gzip")) : counted;
    return new Response(body).arrayBuffer();
  }

  /** @type {[typeof import("onnxruntime-web"), ArrayBuffer, ArrayBuffer, ArrayBuffer, ArrayBuffer | null]} */
  const [ort, binary, json, synthesisFile, mappingFile] = await Promise.all([
    fetchFile(`runtime/${engine}.js`).then(importBytes),
    fetchFile(`runtime/${engine}.gzip`),
    fetchFile("model.json"),
    fetchFile("synthesis.onnx"),
    "mapping.onnx" in sizes ? fetchFile("mapping.onnx") : null,
  ]);
  /** @type {About} */
  const about = JSON.parse(new TextDecoder().decode(json));
  ort.env.wasm.wasmBinary = binary;
  ort.env.wasm.proxy = engine === "wasm"; // a worker, so that the controls stay smooth
  ort.env.wasm.numThreads = crossOriginIsolated ? Math.min(navigator.hardwareConcurrency, 4) : 1;
  const mapping =
    mappingFile && (await ort.InferenceSession.create(mappingFile, { executionProviders: ["wasm"] }));
  const synthesis = await ort.InferenceSession.create(synthesisFile, {
    executionProviders: [engine],
    freeDimensionOverrides: { batch: 1 },
  });

  /**
   * Runs a graph on those of the inputs that it takes.
   * @param {typeof synthesis} session
   * @param {Record<string, [number[], number[]]>} inputs The values and shape of each.
   */
  async function run(session, inputs) {
    const feeds = session.inputNames.map((name) => [name, new ort.Tensor("float32", ...inputs[name])]);
    const { data, dims } = (await session.run(Object.fromEntries(feeds)))[session.outputNames[0]];
    return { data: /** @type {Float32Array} */ (data), dims };
  }

  /** @param {View} view */
  return async ({ seed, step: t, label, psi, strengths }) => {
    // A walk is a Catmull-Rom spline through the seeds in order.
    const weights = t
      ? [-t * (1 - t) ** 2, 2 + t * t * (3 * t - 5), t * (1 + t * (4 - 3 * t)), t * t * (t - 1)].map(
          (x) => x / 2,
        )
      : [1];
    const seeds = t ? [-1, 0, 1, 2].map((offset) => (seed + offset) >>> 0) : [seed];
    const { classes, label_sample: sample, z_dim } = about;
    const z = seeds.flatMap((each) => move(latentOf(each, z_dim), "z", about, strengths));
    const labels = seeds.flatMap(
      (each) =>
        sample?.[each % sample.length] ??
        classes.map((_, index) => Number(index === (label ?? each % classes.length))),
    );
    const count = seeds.length;
    const mapped =
      mapping &&
      (await run(mapping, {
        z: [z, [count, z_dim]],
        label: [labels, [count, classes.length]],
        psi: [seeds.map(() => psi), [count]],
      }));
    // A blend of several z is shorter than any that the model has seen, so it is lengthened again.
    const point = mapped
      ? blend(mapped.data, weights)
      : blend(
          z,
          weights.map((x) => x / Math.hypot(...weights)),
        );
    const image = await run(synthesis, {
      [mapped ? "ws" : "z"]: [
        move(point, "ws", about, strengths),
        [1, ...(mapped?.dims.slice(1) ?? [z_dim])],
      ],
      label: [blend(labels, weights), [1, classes.length]],
    });
    return toPixels(image.data, about);
  };
}

/**
 * Imports a module from memory. Its workers then share the page's isolation, whatever the host sends.
 * @param {ArrayBuffer} bytes
 */
function importBytes(bytes) {
  return import(URL.createObjectURL(new Blob([bytes], { type: "text/javascript" })));
}

/**
 * Moves a latent along those of the directions that lie in its space.
 * @param {number[]} latent
 * @param {"z" | "ws"} space
 * @param {About} about
 * @param {number[]} strengths
 */
function move(latent, space, { directions }, strengths) {
  for (const [index, { moves, step }] of directions.entries()) {
    if (moves !== space || !strengths[index]) continue;
    for (const [i, x] of step.flat().entries()) latent[i] += strengths[index] * x;
  }
  return latent;
}

/**
 * Returns the weighted sum of a matrix's rows.
 * @param {ArrayLike<number>} rows
 * @param {number[]} weights
 */
function blend(rows, weights) {
  const length = rows.length / weights.length;
  return Array.from({ length }, (_, i) =>
    weights.reduce((sum, weight, row) => sum + weight * rows[row * length + i], 0),
  );
}

/**
 * Rounds planes in [-1, 1] to RGBA bytes.
 * @param {Float32Array} planes
 * @param {About} about
 */
function toPixels(planes, { channels, height, width }) {
  const image = new ImageData(width, height);
  const [area, bytes] = [width * height, image.data.fill(255)];
  for (let channel = 0; channel < Math.max(channels, 3); channel++) {
    const start = (channel % channels) * area;
    for (let i = 0; i < area; i++) bytes[4 * i + channel] = (planes[start + i] + 1) * 127.5;
  }
  return image;
}
