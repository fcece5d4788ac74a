// Types of the JSON that passes between Python and the script. Only `make lint` reads this file.

/** The way to a subgraph: the id of each node, and the name of its body. */
type Scope = [number, string][];
/** Two snapshots. Snapshot n is the model after n steps. */
type Span = number[];
/** Whole steps, and rewrites into the next. */
type Moment = [steps: number, rewrites: number];
type RewriteId = [step: number, rewrite: number];
type Operator = [opType: string, opset: number, domain: string];
type Pair = [name: string, text: string];
type Change = "kept" | "removed" | "added" | "changed";
type Point = [x: number, y: number];
type Bounds = { x: number; y: number; width: number; height: number };
type Address = { key: string; scope?: Scope };

// drawing/scene.py, node_labels.py, heat.py and view.py
type Face = { title: string; family: string; rows: Pair[]; footer: string };
type Box = Bounds & {
  key: string;
  kind: "node" | "input" | "output" | "weight" | "group" | "port" | "qdq";
  faces: (Face | null)[];
  change: Change;
  name: string;
  op: string;
  inside: Partial<Record<Change, number>>;
  bodies: Pair[];
  role: "" | "plain" | "block" | "instance" | "side" | "interface";
  chips: { key: string; name: string; differences: string[]; x: number; y: number }[];
  leads_to: Address | null;
  heats: ({ amount: number; level: number; text: string; slight: boolean } | null)[];
  tag: string;
  badge: { text: string; hue: number; fallback: boolean } | null;
};
type Ends = { tail: string; head: string };
type Edge = Ends & { change: Change; label: string; muted: boolean; curve: Point[] };
type Scene = {
  boxes: Box[];
  edges: Edge[];
  width: number;
  height: number;
  moments: Moment[];
  scope: Scope;
  crumbs: { label: string; scope: Scope; group: string }[];
  target: string | null;
  host: string | null;
  context: string[];
  omitted: number;
  reason: string | null;
  legend: { title: string; ticks: string[] } | null;
  /** The colours are still to come, or else why they will not. */
  measuring: boolean;
  uncoloured: string | null;
};

// timeline.py, totals.py and search_index.py
type Step = { label: string; nodes: number; changed: boolean } & Partial<StepRun>;
type StepRun = Record<"name" | "summary", string> &
  Record<"round" | "delta" | "rewrites" | "misses", number> & { lossy: boolean };
type Families = Record<string, [label: string, hue: number, saturation: number]>;
type Outline = Record<"converged" | "qdq", boolean> & {
  misses: number;
  serial: string;
  steps: Step[];
  families: Families;
  colours: string[];
};
type Verdict = [status: "equal" | "different" | "failed" | "lossy" | "not checked", reason: string];
type Verdicts = {
  overall: Verdict;
  judges: string;
  notes: string[];
  steps: Record<string, Verdict>;
  guilty?: RewriteId;
};
type RuleItem = {
  reason: string;
  key: string | null;
  rewrite?: RewriteId;
  subject?: string;
  instance?: [number: number, name: string];
  /** Items that say the same of several instances share the number. */
  repeat?: [number: number, text: string];
};
type Uneven = Record<"title" | "headline" | "reason" | "key", string>;
type Changes = Record<"rewrites" | "misses", RuleGroup[]> & { uneven: Uneven[] };
type RuleGroup = { rule: string; title: string; doc: string; count: number; items: RuleItem[] };
type CountRow = [op: string, ...counts: number[]];
type Total = { label: string; texts: string[]; note?: string; aside?: string };
type Link = Address & { op: string; name: string };
type SearchEntry = Link &
  Record<"first" | "last", number> & { tensors: string[]; instance: string; text?: string };

// details.py and weights.py
type Attribute = { name: string; text: string; set: boolean; default: string | null };
type Statistics = { figures?: Pair[]; histogram?: number[]; note?: string };
type Value = Record<"role" | "name" | "type", string> & {
  links: Link[];
  more?: number;
  values?: string;
  statistics?: Statistics;
  problem?: string;
};
type Details = Record<"title" | "name" | "family", string> & {
  doc?: string;
  operator?: Operator;
  attributes?: Attribute[];
  bodies?: Scope[];
  inputs?: Value[];
  outputs?: Value[];
  unlisted?: number;
  metadata?: Pair[];
  events?: { step: string; rewrite: RewriteId; change: Change; reason: string; related: Link[] }[];
  misses?: Pair[];
  editable?: boolean;
};

/** `{}` for the first change, `{scope, group}`, `{rewrite}` or `{reveal, scope}`. */
type Place = { scope?: Scope; group?: string; rewrite?: RewriteId; reveal?: string };
type Style = { qdqNodes?: true; colour?: string };
type Between = { from: number; to: number };
type Selected = Address & { pane: string; host?: string };
type View = Between & { place: Place; selection?: Selected | null; mode?: string; style?: Style };

/** api.py: the parameters and the response of each kind of query. */
type Endpoints = {
  scene: [Partial<Between> & Place & Style, Scene];
  picture: [Endpoints["scene"][0] & { format: string; mode: string }, { base64: string }];
  changes: [Between & { limit?: number }, Changes];
  counts: [Between, { rows: CountRow[]; csv: string; totals: Total[] }];
  pipeline: [unknown, { header: string[]; rows: CountRow[]; csv: string }];
  details: [Address & { at: Moment }, Details];
  operator: [{ operator: Operator }, { since?: number; text?: string; parts?: Pair[] }];
  index: [unknown, { entries: SearchEntry[] }];
};
type Kind = keyof Endpoints;
type Query<K extends Kind = Kind> = { kind: K; again?: boolean } & Endpoints[K][0];
type AnyQuery = { [K in Kind]: Query<K> }[Kind];
/** With an `error`, it has nothing else. */
type Reply<K extends Kind = Kind> = Endpoints[K][1] & { error?: string; provisional?: boolean };

// offline.py and app/canvas.py
type Switch = "timeline" | "inspector" | "editable" | "pageKeys" | "overlay";
type Options = { height: string } & Partial<Record<Switch, boolean>>;
type Update = {
  options: Options;
  name: string;
  outline: Outline;
  /** The serial of the outline that stood in for this one while the passes ran. */
  follows?: string | null;
  start?: View;
  known?: [Query, Reply][];
  status?: { text: string; busy?: boolean };
  verdicts?: Verdicts | null;
};
type Recording = Update & {
  spans: Span[];
  queries: Record<string, number>;
  details: Record<string, [snapshot: number, response: number][]>;
  responses: string[];
};
type AppUpdate = Update & {
  key: string;
  responses: Record<string, Reply>;
  heard: boolean;
  focus?: string | null;
  focusCount?: number;
};
declare const STYLES: string;
