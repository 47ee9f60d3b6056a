// The user's photographs and the examples. Files are sent as they are, and the server says how they look.
import { identity } from "./model.js";
import { restart, update } from "./requests.js";
import { call } from "./server.js";
import { $, complain, onDraw, state } from "./state.js";

const ORIGINS = { exif: "from the file", assumed: "assumed" };
let reading = null; // the AbortController of the files that are being read
let examplesOf = null; // the model whose examples are shown

// The files join those `kept`. Resolves to whether they were read.
async function read(files, kept, known = {}) {
  reading?.abort();
  const { signal } = (reading = new AbortController());
  const room = (state.model?.max_views ?? 1) - kept.length;
  const photographs = [...kept];
  state.status = "Reading…";
  complain("file", "");
  for (const file of files.slice(0, room)) {
    try {
      const found = await call("photograph", { exo: file }, signal);
      state.model ??= found.model;
      const picture = `data:image/jpeg;base64,${found.picture}`;
      photographs.push({ ...found, file, picture, fov: found.exo_fov, origin: ORIGINS[found.exo_fov_origin], ...known });
    } catch (error) {
      if (signal.aborted) return false;
      state.status = "";
      complain("file", `${file.name}: ${error.message}`);
      return false;
    }
  }
  if (files.length > room) state.problems.file = `${files[room].name} was left out: this model takes no more views.`;
  state.status = "";
  list(photographs);
  return true;
}

function startAgain(head = null, target = null) {
  Object.assign(state, { head, target, distance: null, finding: !head });
  restart();
}

async function open(files, example) {
  const known = example && { fov: Number(example.exo_fov.toFixed(1)), origin: "known", isExample: true };
  if (example?.depth) known.depth = new File([decoded(example.depth)], "example-depth.png");
  if (!files.length || !(await read(files, [], known))) return;
  startAgain(example?.head, example?.target);
  $("stage").focus({ preventScroll: true });
  $("view").scrollIntoView({ block: "nearest" });
}

function list(photographs) {
  state.photographs = photographs;
  $("photographs").replaceChildren(...photographs.map(entry));
}

function entry(photograph, index) {
  const row = $("photograph").content.cloneNode(true);
  const [image, name, fov, origin, depth, remove] = row.querySelectorAll("img, .name, input, .origin, button");
  [image.src, name.textContent] = [photograph.picture, photograph.file.name];
  [fov.value, origin.textContent] = [photograph.fov, photograph.origin];
  fov.onchange = () => {
    if (!fov.reportValidity()) return (fov.value = photograph.fov);
    photograph.fov = fov.valueAsNumber;
    origin.textContent = photograph.origin = "";
    update();
  };
  depth.onchange = () => {
    photograph.depth = depth.files[0];
    update();
  };
  remove.onclick = () => {
    list(state.photographs.filter((other) => other !== photograph));
    state.problems.file = "";
    index ? update() : startAgain();
  };
  return row;
}

const decoded = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

function thumbnail(example, index) {
  const bytes = decoded(example.image);
  const file = new File([bytes], `example-${index + 1}.${bytes[0] === 0xff ? "jpg" : "png"}`);
  const button = document.createElement("button");
  button.append(Object.assign(new Image(), { src: URL.createObjectURL(file), alt: `Example ${index + 1}` }));
  button.onclick = () => open([file], example);
  return button;
}

// An input that still holds a file reports no change when that file is chosen again.
function take(input) {
  const files = [...input.files];
  input.value = "";
  return files;
}

$("choose").onclick = () => $("file").click();
$("add").onclick = () => $("more").click();
$("file").onchange = () => open(take($("file")));
$("more").onchange = async () => (await read(take($("more")), state.photographs)) && update();
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  event.preventDefault();
  open([...event.dataTransfer.files]);
};

onDraw(() => {
  if (!state.model) return;
  $("add").hidden = state.photographs.length >= state.model.max_views;
  for (const label of document.querySelectorAll(".measured")) label.hidden = !state.model.needs_depth;
  [...$("photographs").children].slice(1).forEach((row, index) => {
    const isUsed = index + 1 < state.model.max_views;
    row.querySelector(".origin").textContent = isUsed ? state.photographs[index + 1].origin : "not used by this model";
  });
  if (examplesOf === identity(state.model) || state.problems.server) return;
  examplesOf = identity(state.model);
  call("examples").then((examples) => $("examples").replaceChildren(...examples.map(thumbnail)), () => (examplesOf = null));
});
