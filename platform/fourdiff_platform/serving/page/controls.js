// The controls under the photograph.
import { eyeOf } from "./geometry.js";
import { restart, update, USUAL_DISTANCE } from "./requests.js";
import { $, onDraw, state } from "./state.js";

function clearPoints(finding) {
  Object.assign(state, { head: null, target: null, finding });
  if (finding) state.distance = null;
  restart();
  $("stage").focus();
}

function setSeed(seed) {
  $("seed").value = state.seed = seed;
  update();
}

$("find").onclick = () => clearPoints(true);
$("clear").onclick = () => clearPoints(false);
$("seed").onchange = () => setSeed($("seed").reportValidity() ? $("seed").valueAsNumber : state.seed);
$("again").onclick = () => setSeed((state.seed + 1) % 2 ** 32);
$("distance").oninput = () => {
  state.distance = Number((2 ** $("distance").value).toFixed(2));
  update("moving");
};
$("distance").onchange = () => update();
$("estimate").onclick = () => {
  Object.assign(state, { distance: null, head: state.head?.slice(0, 2) ?? null });
  update();
};

onDraw(() => {
  const { model, latest, distance } = state;
  if (!model) return;
  const metres = distance ?? (latest ? eyeOf(latest.ego_from_exo)[2] : USUAL_DISTANCE);
  if (distance === null || document.activeElement !== $("distance")) $("distance").value = Math.log2(metres);
  $("distance-text").value = latest || distance ? `${metres.toFixed(2)} m` : "";
  $("estimate").hidden = distance === null || !model.has_depth;
  $("sampling").hidden = !model.sample_steps;
});
