// The two points on the photograph, by mouse, finger or keyboard.
import { ARROWS, onDrag } from "./gestures.js";
import { update } from "./requests.js";
import { $, onDraw, state } from "./state.js";

const KEY_STEP = 1 / 50; // of the photograph's width
const within = (x) => Math.min(Math.max(x, 0), 1);
const next = () => (state.head ? "target" : "head");

// A point as shares of the photograph's sides. One that is outside it is shown at its edge.
function shares(name) {
  const { width, height } = state.photographs[0];
  return [within(state[name][0] / width), within(state[name][1] / height)];
}

function move(name, x, y, kind) {
  const { width, height } = state.photographs[0];
  state[name] = [within(x) * width, within(y) * height];
  state.finding = false;
  update(kind);
}

function place(name, event, kind) {
  const box = $("stage").getBoundingClientRect();
  move(name, (event.clientX - box.left) / box.width, (event.clientY - box.top) / box.height, kind);
}

onDrag($("stage"), (press) => {
  const name = press.target.closest(".marker")?.id;
  if (!name) {
    const placed = next();
    // A finger that travels over the photograph is scrolling.
    const drag = press.pointerType === "touch" ? null : (dx, dy, event) => place(placed, event, "moving");
    return { drag, tap: (event) => place(placed, event) };
  }
  const [x, y] = shares(name);
  return { drag: (dx, dy) => move(name, x + dx, y + dy, "moving") };
});

$("stage").onkeydown = (event) => {
  const [arrow, isMarker] = [ARROWS[event.key], event.target.matches(".marker")];
  if (event.key === "Enter" && !state.target) {
    const name = next();
    move(name, 0.5, name === "head" ? 0.35 : 0.65);
    $(name).focus();
  } else if (arrow && isMarker) {
    const [[x, y], { width, height }] = [shares(event.target.id), state.photographs[0]];
    move(event.target.id, x + arrow[0] * KEY_STEP, y + (arrow[1] * KEY_STEP * width) / height);
  } else return;
  event.preventDefault();
};

function hint() {
  if (!state.photographs.length) return state.status || "Choose an example or your own photograph, or drop one anywhere.";
  if (state.finding && state.status) return "Looking for the wearer. You can also click where their head is.";
  if (!state.head) return "Click where the wearer's head is, or press Enter and use the arrow keys.";
  if (!state.target) return "Now click what they look at, or press Enter.";
  return "Drag a point, or click what to look at. Drag the view to look around.";
}

onDraw(() => {
  const [photograph] = state.photographs;
  if ($("hint").textContent !== hint()) $("hint").textContent = hint();
  document.querySelector("main").hidden = !photograph;
  if (!photograph) return;
  if ($("photo").src !== photograph.picture) $("photo").src = photograph.picture;
  $("stage").style.setProperty("--shape", photograph.width / photograph.height);
  const percentages = (name) => shares(name).map((share) => `${100 * share}%`);
  for (const name of ["head", "target"]) {
    $(name).hidden = !state[name];
    if (state[name]) [$(name).style.left, $(name).style.top] = percentages(name);
  }
  const ends = state.target ? [...percentages("head"), ...percentages("target")] : [0, 0, 0, 0];
  ["x1", "y1", "x2", "y2"].forEach((name, index) => $("gaze").setAttribute(name, ends[index]));
});
