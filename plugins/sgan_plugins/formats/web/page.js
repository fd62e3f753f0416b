// The page's controls. The form holds the whole state, and the address holds a copy of it.

import { load } from "./model.js";

const SECONDS_PER_SEED = 3;

/** @param {string} selector */
const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
const form = document.forms[0];
const canvas = /** @type {HTMLCanvasElement} */ (find("canvas"));
const bar = /** @type {HTMLProgressElement} */ (find("progress"));
const stage = find("#stage");
const sliders = /** @type {HTMLInputElement[]} */ ([...form.querySelectorAll("[type=range]")]);

/** @type {Awaited<ReturnType<typeof load>>} */
let draw;
let [isWalking, isDrawing, isStale] = [false, false, false];

/** @param {string} text */
function say(text) {
  find("#status").hidden = false;
  Object.assign(find("#status p"), { className: "", textContent: text });
}

/** @param {unknown} error */
function fail(error) {
  bar.hidden = find("form").hidden = true;
  say(`The model could not run in this browser: ${error instanceof Error ? error.message : error}`);
}

function readAddress() {
  form.reset();
  form.step.value = 0;
  const given = new URLSearchParams(location.hash.slice(1));
  for (const input of form.querySelectorAll("input")) {
    const number = Number.parseFloat(given.get(input.name) ?? "");
    if (Number.isFinite(number)) input.value = String(number);
  }
  if (form.class) form.class.value = given.get("class") ?? "";
}

function writeAddress() {
  const fields = [...new FormData(form)].map(([name, value]) => [name, String(value)]);
  history.replaceState(null, "", `#${new URLSearchParams(fields)}`);
}

async function paint() {
  for (const slider of sliders)
    slider.previousElementSibling?.replaceChildren(slider.valueAsNumber.toFixed(2));
  const image = await draw({
    seed: form.seed.value >>> 0,
    step: Math.min(Math.max(Number(form.step.value), 0), 1),
    label: form.class?.value ? Number(form.class.value) : null,
    psi: form.psi?.valueAsNumber,
    strengths: sliders.filter((slider) => slider !== form.psi).map((slider) => slider.valueAsNumber),
  });
  canvas.getContext("2d")?.putImageData(image, 0, 0);
}

/** Draws until the picture shows the form. Changes that come meanwhile make one more picture, not a queue. */
async function update() {
  isStale = true;
  if (isDrawing) return;
  isDrawing = true;
  canvas.ariaBusy = "true";
  while (isStale) {
    isStale = false;
    const started = performance.now();
    await Promise.all([paint().catch(fail), isWalking && new Promise(requestAnimationFrame)]);
    if (isWalking && !form.hidden) {
      // A slow device walks more slowly, so that its steps stay small.
      const step =
        Number(form.step.value) + Math.min((performance.now() - started) / 1000 / SECONDS_PER_SEED, 0.1);
      if (step >= 1) form.seed.value = (Number(form.seed.value) + 1) >>> 0;
      form.step.value = (step % 1).toFixed(4);
      isStale = true;
    }
  }
  isDrawing = false;
  canvas.ariaBusy = "false";
}

/** @param {boolean} on */
function walk(on) {
  isWalking = on;
  find("#walk").textContent = on ? "Pause" : "Walk";
  writeAddress();
  update();
}

function listen() {
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = (event) => {
    if (event.target === form.seed) form.step.value = 0;
    update();
  };
  form.onchange = writeAddress;
  form.seed.onfocus = () => walk(false);
  window.onhashchange = () => {
    readAddress();
    walk(false);
  };
  find("#walk").onclick = () => walk(!isWalking);
  find("#shuffle").onclick = () => {
    [form.seed.value, form.step.value] = [Math.floor(Math.random() * 1e5), 0];
    walk(isWalking);
  };
  find("#save").onclick = () => {
    const download = `seed${form.seed.value.padStart(4, "0")}.png`;
    Object.assign(document.createElement("a"), { href: canvas.toDataURL(), download }).click();
  };
  find("#share").onclick = async () => {
    walk(false);
    try {
      await navigator.clipboard.writeText(location.href);
      find("#share").textContent = "Copied";
      setTimeout(() => find("#share").replaceChildren("Copy link"), 1500);
    } catch {
      prompt("The link to this picture", location.href); // only https has a clipboard
    }
  };
  find("#full").onclick = () => {
    stage.classList.add("full");
    if (document.fullscreenEnabled) stage.requestFullscreen();
  };
  stage.onclick = () =>
    document.fullscreenElement ? document.exitFullscreen() : stage.classList.remove("full");
  stage.onfullscreenchange = () => stage.classList.toggle("full", Boolean(document.fullscreenElement));
}

/** @param {"webgpu" | "wasm"} engine */
async function start(engine) {
  draw = await load(engine, JSON.parse(document.body.dataset.sizes ?? ""), (done, total) => {
    if (form.hidden) return; // another file has failed, and its message must stay
    Object.assign(bar, { hidden: false, value: done, max: total });
    say(done < total ? `Loading the model, ${(total / 1e6).toFixed(0)} MB` : "Starting the model");
  });
  readAddress();
  await paint();
  find("#engine").textContent = `, by ${engine === "wasm" ? "WebAssembly" : "WebGPU"}`;
}

/**
 * Reloads the page through isolate.js, so that it may use threads, and tells whether it is doing so.
 * The reloaded page removes that worker again, which leaves the rest of the site as it was.
 */
async function reloadsForThreads() {
  const [workers, hasTried] = [navigator.serviceWorker, history.state === "reloading"];
  history.replaceState(null, "");
  const existing = await workers?.getRegistration();
  if (existing?.active?.scriptURL === new URL("isolate.js", import.meta.url).href)
    await existing.unregister();
  if (!workers || existing || hasTried || crossOriginIsolated || window !== top) return false;
  await workers.register("isolate.js");
  await Promise.race([workers.ready, new Promise((resolve) => setTimeout(resolve, 5000))]);
  history.replaceState("reloading", "");
  location.reload();
  return true;
}

async function main() {
  say("Loading the model");
  if (!("WebAssembly" in window)) throw new Error("it has no WebAssembly, or that is turned off.");
  // A GPU that is emulated is of no use, and a real one may still refuse a model.
  const adapter = await navigator.gpu?.requestAdapter();
  if (adapter && !adapter.info?.isFallbackAdapter) await start("webgpu").catch(() => start("wasm"));
  else if (await reloadsForThreads().catch(() => false)) return;
  else await start("wasm");
  listen();
  find("#status").hidden = true;
  find("fieldset").removeAttribute("disabled");
}

main().catch(fail);
