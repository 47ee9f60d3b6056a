// The wearer's view: showing it, saving it, and looking around in it.
import { command } from "./command.js";
import { turnedTarget } from "./geometry.js";
import { ARROWS, onDrag } from "./gestures.js";
import { identity } from "./model.js";
import { update } from "./requests.js";
import { $, draw, onDraw, state } from "./state.js";

const KEY_TURN = 0.15; // radians
const png = (data) => data && `data:image/png;base64,${data}`;
let shown; // the answer whose pictures are on the page

function turn(from, right, down, kind) {
  state.target = turnedTarget(from, right, down);
  update(kind);
}

onDrag($("view"), (press) => {
  const from = state.latest;
  if (!from) return {};
  const fov = 2 * Math.atan(from.model.size / 2 / from.model.ego_K[0][0]);
  return {
    starts: (dx, dy) => press.pointerType !== "touch" || Math.abs(dx) > Math.abs(dy),
    drag: (dx, dy) => turn(from, -dx * fov, -dy * fov, "moving"),
  };
});

$("view").onkeydown = (event) => {
  const arrow = ARROWS[event.key];
  if (!arrow || !state.latest) return;
  event.preventDefault();
  turn(state.latest, arrow[0] * KEY_TURN, arrow[1] * KEY_TURN);
};

$("overlay").onchange = draw;
$("copy").hidden = !navigator.clipboard;
$("copy").onclick = () => navigator.clipboard.writeText($("command").textContent);

function set(element, attribute, value) {
  if (value) element.setAttribute(attribute, value);
  else element.removeAttribute(attribute);
}

// An answer to a drag has only some of the pictures, and the others stay.
function show(answer) {
  for (const [id, data] of Object.entries({ ego: answer?.ego[0], prior: answer?.prior, depth: answer?.depth })) {
    if (data || !answer) set($(id), "src", png(data));
  }
  set($("draft"), "src", answer && !answer.ego.length && png(answer.prior));
  if (answer?.seen) $("filled").style.setProperty("--seen", `url(${png(answer.seen)})`);
  const item = (text) => Object.assign(document.createElement("li"), { textContent: text });
  $("remarks").replaceChildren(...(answer?.remarks ?? []).map(item));
  if (!answer?.ego.length) return;
  const [{ file, isExample }] = answer.request.photographs;
  $("command").textContent = command(answer);
  $("save").download = `${file.name.replace(/\.[^.]*$/, "")}-ego.png`;
  URL.revokeObjectURL($("save-example").href);
  Object.assign($("save-example"), { hidden: !isExample, download: file.name, href: URL.createObjectURL(file) });
}

onDraw(() => {
  const { latest, current, model, problems } = state;
  if (latest !== shown) show((shown = latest));
  const isSameModel = identity(latest?.model) === identity(model);
  const isLive = latest?.ego.length && isSameModel && !model.sample_steps && !problems.request; // it follows the pointer
  $("ego").classList.toggle("stale", !current && !isLive);
  $("status").textContent = state.status || (latest && problems.request ? "This is an earlier view." : "");
  $("view").ariaBusy = Boolean(state.status);
  $("filled").hidden = !($("overlay").checked && latest?.seen);
  set($("save"), "href", current && $("ego").src);
  $("repeat").hidden = !current;
  $("overlay-control").hidden = $("prior").parentElement.hidden = !model?.has_prior;
  $("depth").parentElement.hidden = !model?.has_depth;
});
