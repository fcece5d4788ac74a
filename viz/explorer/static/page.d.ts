// Types of the script's own, and of its surroundings. Only `make lint` reads this file.

type Host = {
  request(query: Query): Promise<Reply>;
  moved(view: View): void;
  edit?(key: string): void;
  drawsPictures?: boolean;
};
/** Where a new scene opens: where the view is, on a change, or on the scene's target. */
type Camera = "stay" | "change" | "target";
/** The face of each box to draw: before, after, or null for both at once. */
type Side = 0 | -1 | null;
type Transform = [x: number, y: number, scale: number];

type IconName = keyof typeof ICONS;
type Child = Node | string | number | false | null | undefined | Child[];
type Attributes = Partial<GlobalEventHandlers> & { [name: string]: unknown };
type Tagged<S> = S extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[S] : HTMLElement;
type ElementMaker = <S extends string>(selector: S, ...rest: (Attributes | Child)[]) => Tagged<S>;

type StreamlitComponent = {
  data: Uint8Array;
  parentElement: ShadowRoot;
  setStateValue(name: "page", value: object): void;
  setTriggerValue(name: "edit", key: string): void;
};

// What TypeScript's own DOM lacks. Every element here is HTML or SVG, and so has both.
interface Element extends Pick<HTMLElement, "dataset" | "style"> {}
interface ScrollIntoViewOptions {
  container?: "nearest";
}
