// Tells a tap from a drag, and both from a finger that scrolls.
import { update } from "./requests.js";

export const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const SLOP = 4; // pixels that a tap may travel

// `begin(press)` returns { tap(event), drag(dx, dy, event), starts(dx, dy) }, each of them optional.
// Distances are shares of the element's sides. When a drag ends, the finished picture is asked for.
export function onDrag(element, begin) {
  element.onpointerdown = (press) => {
    if (press.button || !press.isPrimary) return;
    const { tap, drag, starts = () => true } = begin(press);
    let [travelled, dragged] = [false, false];
    element.setPointerCapture(press.pointerId);
    element.onpointermove = (event) => {
      if (event.pointerId !== press.pointerId) return;
      const [dx, dy] = [event.clientX - press.clientX, event.clientY - press.clientY];
      travelled ||= Math.hypot(dx, dy) > SLOP * (press.pointerType === "touch" ? 3 : 1);
      dragged ||= travelled && Boolean(drag) && starts(dx, dy);
      if (dragged) drag(dx / element.clientWidth, dy / element.clientHeight, event);
    };
    element.onpointerup = element.onpointercancel = (event) => {
      if (event.pointerId !== press.pointerId) return;
      element.onpointermove = element.onpointerup = element.onpointercancel = null;
      if (dragged) update();
      else if (!travelled && event.type === "pointerup") tap?.(event);
    };
  };
}
