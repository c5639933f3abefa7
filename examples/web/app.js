// Classifies a photo, or the camera's picture. serve.py puts the compiled model and its labels beside this file.

const GUESSES = 5;
const WARM_UP_RUNS = 3; // the browser optimises the kernels while the first ones run
const LONGEST_SIDE = 720; // the canvas shrinks a photo with antialiasing, which the model's own resize lacks
const CAMERA_FAULTS = {
  NotAllowedError: "Permission for it was refused.",
  NotFoundError: "This device has none.",
  NotReadableError: "Another program is using it.",
};

const element = (id) => document.getElementById(id);
const canvas = element("picture");
const context = canvas.getContext("2d", { willReadFrequently: true });

let model, labels;
let camera = null; // its stream, while it is on

function complain(message) {
  element("problem").textContent = message;
  element("problem").hidden = !message;
}

async function fetched(path) {
  const response = await fetch(path);
  if (!response.ok) throw new Error(`the server answered ${response.status} for ${path}`);
  return response;
}

function showProgress({ loaded, total }) {
  const megabytes = (bytes) => (bytes / 1e6).toFixed(1);
  element("progress").value = loaded / total;
  element("progress-text").textContent = `Loading the model: ${megabytes(loaded)} of ${megabytes(total)} MB`;
}

function showGuesses(scores) {
  const highest = Math.max(...scores);
  const odds = scores.map((score) => Math.exp(score - highest));
  const total = odds.reduce((sum, each) => sum + each);
  const best = [...odds.keys()].sort((a, b) => odds[b] - odds[a]).slice(0, GUESSES);
  const rows = best.map((index) => {
    const row = element("guess").content.firstElementChild.cloneNode(true);
    const chance = `${((100 * odds[index]) / total).toFixed(1)}%`;
    row.querySelector(".name").textContent = labels[index].split(",")[0];
    row.querySelector(".chance").textContent = chance;
    row.style.setProperty("--chance", chance);
    return row;
  });
  element("guesses").replaceChildren(...rows);
}

async function classify(source, width, height) {
  const scale = Math.min(1, LONGEST_SIDE / Math.max(width, height));
  canvas.width = Math.ceil(width * scale);
  canvas.height = Math.ceil(height * scale);
  canvas.hidden = false;
  context.fillStyle = "white"; // behind a transparent picture
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(source, 0, 0, canvas.width, canvas.height);
  const picture = context.getImageData(0, 0, canvas.width, canvas.height);

  const start = performance.now();
  const { output } = await model.runImage(picture);
  element("time").textContent = `${(performance.now() - start).toFixed(1)} ms`;
  showGuesses(output.data);
}

async function classifyFile(file) {
  if (!model || !file) return;
  stopCamera();
  complain("");
  const bitmap = await createImageBitmap(file).catch(() => null);
  if (!bitmap) return complain(`${file.name} is not a picture that this browser can open. Try a JPEG or a PNG.`);
  await classify(bitmap, bitmap.width, bitmap.height).catch((error) => complain(`The model failed: ${error.message}`));
  bitmap.close();
}

async function startCamera() {
  if (!navigator.mediaDevices) throw new Error("A browser offers it only over HTTPS, or on localhost.");
  element("camera").disabled = true; // while the browser asks for permission
  const asking = navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
  const stream = (camera = await asking.finally(() => (element("camera").disabled = false)));
  element("camera").textContent = "Stop the camera";
  element("guesses").ariaLive = "off"; // a screen reader could not keep up
  const video = Object.assign(document.createElement("video"), { srcObject: stream, muted: true, playsInline: true });
  try {
    await video.play();
    while (camera === stream) {
      if (!stream.active) throw new Error("It was disconnected.");
      await classify(video, video.videoWidth, video.videoHeight);
      await new Promise(requestAnimationFrame);
    }
  } catch (error) {
    if (camera === stream) throw error; // otherwise it was stopped on purpose
  }
}

function stopCamera() {
  for (const track of camera?.getTracks() ?? []) track.stop();
  camera = null;
  element("camera").textContent = "Use the camera";
  element("guesses").ariaLive = "polite";
}

element("camera").onclick = () => {
  if (camera) return stopCamera();
  complain("");
  startCamera().catch((error) => {
    stopCamera();
    complain(`The camera cannot be used. ${CAMERA_FAULTS[error.name] ?? error.message}`);
  });
};
element("choose").onclick = () => element("file").click();
element("file").onchange = ({ target }) => {
  classifyFile(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
document.onpaste = (event) => classifyFile(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  if (event.dataTransfer.files.length) classifyFile(event.dataTransfer.files[0]);
  else complain("That is not a file. Save the picture first, and drop the file.");
};

try {
  const { load } = await import("./classifier/index.js");
  labels = await (await fetched("labels.json")).json();
  model = await load({ onProgress: showProgress });
  element("threads").textContent = model.threads;
  element("isa").textContent = model.isa;
  element("one-thread").hidden = Boolean(self.crossOriginIsolated);
  element("loading").hidden = true;
  const cat = await (await fetched("cat.png")).blob();
  for (let run = 0; run < WARM_UP_RUNS; run++) await classifyFile(cat);
  element("choose").disabled = element("camera").disabled = false;
} catch (error) {
  element("progress").hidden = true;
  element("progress-text").textContent = "Nothing can be classified.";
  complain(`The page could not load: ${error.message}`);
}
