// Asking the host, with answers remembered and late ones dropped.

const REMEMBERED_ANSWERS = 200;

/** The same for equal questions. `question_key` in Python writes the same text. */
function questionKey(query) {
  const names = Object.keys(query).filter((name) => query[name] !== undefined);
  return JSON.stringify(names.sort().map((name) => [name, query[name]]));
}

class Questions {
  constructor(host) {
    this.host = host;
    this.answers = new Map();
    this.latest = new Map();
  }

  /** For when the trace is another one. */
  forget() {
    this.answers = new Map();
    this.latest.clear();
  }

  remember(query, answer) {
    this.answers.set(questionKey(query), answer);
  }

  async ask(query) {
    const answers = this.answers;
    const key = questionKey(query);
    const answer = answers.get(key) ?? (await this.host.ask(query));
    answers.delete(key);
    if (!answer.provisional && !answer.error && query.kind !== "picture") answers.set(key, answer);
    if (answers.size > REMEMBERED_ANSWERS) answers.delete(answers.keys().next().value);
    return answer;
  }

  /**
   * Calls `show(answer, isRepeat)`, and again when a provisional answer has become final,
   * unless a later question on the same topic has taken over.
   */
  async follow(topic, query, show) {
    const turn = {};
    this.latest.set(topic, turn);
    let answer = await this.ask(query);
    if (this.latest.get(topic) !== turn) return;
    show(answer, false);
    for (let pause = 150; answer.provisional; pause = Math.min(pause * 1.5, 1500)) {
      await new Promise((resolve) => setTimeout(resolve, pause));
      if (this.latest.get(topic) !== turn) return;
      answer = await this.ask({ ...query, again: true });
      if (this.latest.get(topic) !== turn || answer.error) return;
      if (answer.provisional) continue;
      this.remember(query, answer);
      show(answer, true);
    }
  }

  drop(topic) {
    this.latest.delete(topic);
  }
}
