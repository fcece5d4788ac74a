// The client of api.py. It caches responses, shares those under way, and drops late ones.

const CACHED_RESPONSES = 200;

/** The same for equal queries. `query_key` in Python writes the same text.
 * @param {object} query */
function queryKey(query) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined);
  return JSON.stringify(given.sort(([a], [b]) => (a < b ? -1 : 1)));
}

class Api {
  /** @param {Host} host */
  constructor(host) {
    this.host = host;
    this.forget();
  }

  /** For when the trace is another one. */
  forget() {
    /** @type {Map<string, Promise<Reply>>} */
    this.responses = new Map();
    /** @type {Map<Kind, object>} */
    this.latest = new Map();
  }

  /** @param {Query} query @param {Reply} response */
  remember(query, response) {
    this.responses.set(queryKey(query), Promise.resolve(response));
  }

  /** @template {Kind} K @param {Query<K>} query @returns {Promise<Reply<K>>} */
  async request(query) {
    const responses = this.responses;
    const key = queryKey(query);
    const pending = responses.get(key) ?? this.host.request(query);
    responses.delete(key); // So that the least recently used comes first.
    responses.set(key, pending);
    const response = await pending;
    if (response.provisional || response.error || query.kind === "picture") responses.delete(key);
    if (responses.size > CACHED_RESPONSES) responses.delete(responses.keys().next().value);
    return /** @type {Reply<K>} */ (response);
  }

  /** Calls `show(response, isRepeat)`, and again when a provisional response has become final,
   * unless a later query of the same kind has taken over.
   * @template {Kind} K
   * @param {Query<K>} query @param {(response: Reply<K>, isRepeat: boolean) => void} show */
  async follow(query, show) {
    const turn = {};
    this.latest.set(query.kind, turn);
    let response = await this.request(query);
    if (this.latest.get(query.kind) !== turn) return;
    show(response, false);
    for (let pause = 150; response.provisional; pause = Math.min(pause * 1.5, 1500)) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (this.latest.get(query.kind) !== turn) return;
      response = await this.request({ ...query, again: true });
      if (this.latest.get(query.kind) !== turn || response.error) return;
      if (response.provisional) continue;
      this.remember(query, response);
      show(response, true);
    }
  }

  /** @param {Kind} kind */
  drop(kind) {
    this.latest.delete(kind);
  }
}
