// Collections of items that have a sequence number.

// Heap gives up its items lowest sequence number first.
export class Heap {
  #items = [];

  get first() {
    return this.#items[0];
  }

  push(item) {
    const items = this.#items;
    let at = items.length;
    while (at > 0 && items[(at - 1) >> 1].sequence > item.sequence) {
      items[at] = items[(at - 1) >> 1];
      at = (at - 1) >> 1;
    }
    items[at] = item;
  }

  pop() {
    const items = this.#items;
    const first = items[0];
    const last = items.pop();
    if (items.length === 0) return first;
    let at = 0;
    for (let child = 1; child < items.length; child = 2 * at + 1) {
      if (child + 1 < items.length && items[child + 1].sequence < items[child].sequence) child++;
      if (items[child].sequence >= last.sequence) break;
      items[at] = items[child];
      at = child;
    }
    items[at] = last;
    return first;
  }
}

// Log keeps items in order for peeking. Gaps are closed once they are half of it.
export class Log {
  #items = new Map();
  #order = [];

  get size() {
    return this.#items.size;
  }

  add(item) {
    this.#items.set(item.sequence, item);
    this.#order.splice(this.#position(item.sequence), 0, item.sequence);
  }

  delete(item) {
    this.#items.delete(item.sequence);
    if (this.#order.length > 2 * this.#items.size + 64) {
      this.#order = this.#order.filter((sequence) => this.#items.has(sequence));
    }
  }

  *from(sequence) {
    for (let at = this.#position(sequence); at < this.#order.length; at++) {
      const item = this.#items.get(this.#order[at]);
      if (item) yield item;
    }
  }

  #position(sequence) {
    let [low, high] = [0, this.#order.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if (this.#order[middle] < sequence) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
