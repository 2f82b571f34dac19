// Chat records in IndexedDB, whose transactions hold across tabs. Every call rejects if the browser refuses.

const STORE = "chats";
let connection = null;

function open() {
  connection ??= new Promise((resolve, reject) => {
    const opening = indexedDB.open("hearth", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore(STORE, { keyPath: "id" });
    opening.onerror = () => reject(opening.error);
    opening.onsuccess = () => {
      opening.result.onversionchange = opening.result.onclose = () => {
        opening.result.close();
        connection = null;
      };
      resolve(opening.result);
    };
  }).catch((error) => {
    connection = null;
    throw error;
  });
  return connection;
}

/** Resolves, once the transaction has committed, to the `result` of what `work` returned. */
async function transact(mode, work) {
  const transaction = (await open()).transaction(STORE, mode);
  const outcome = work(transaction.objectStore(STORE));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(outcome.result);
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser gave no reason"));
  });
}

export const readAll = () => transact("readonly", (store) => store.getAll());
export const read = (id) => transact("readonly", (store) => store.get(id));
export const remove = (id) => transact("readwrite", (store) => store.delete(id));

/** Writes `record` if there is none with its id, or if `mayReplace(stored)`. Resolves to whether it did. */
export function write(record, mayReplace) {
  return transact("readwrite", (store) => {
    const outcome = { result: false };
    store.get(record.id).onsuccess = ({ target: { result: stored } }) => {
      outcome.result = !stored || mayReplace(stored);
      if (outcome.result) store.put(record);
    };
    return outcome;
  });
}
