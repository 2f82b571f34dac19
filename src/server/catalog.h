/* The models that a server offers, each as a `service`: the one of -m, or those of a folder. One thread of the
 * catalog's own loads and unloads them, one at a time. Any thread may call.
 *
 * A service lasts as long as the catalog, but its model is there only while someone holds it. A held model is never
 * unloaded. Those who wait are served in their order: a model that has to make room takes no new holders. */
#pragma once

#include "server/exchange.h"

/* Each service starts as a copy of `front`, which has no model and must outlive the catalog. */
catalog *catalog_open(const service *front, error *err);

/* Starts the thread. Without a folder, that loads the model at once. */
bool catalog_start(catalog *c, error *err);

/* Turns away those who wait, loads nothing more, and tells the holders through `is_stopping`. */
void catalog_stop(catalog *c);

/* After the last holder. False if a model is still loading: that cannot be stopped, so the catalog stays in memory. */
bool catalog_close(catalog *c);

/* With a folder, the catalog is ready from the start. `err` is filled only with SERVER_FAILED. */
server_state catalog_state(catalog *c, error *err);

/* Looks at the folder again. */
bool catalog_refresh(catalog *c, error *err);

/* By its exact name, or NULL. Without a folder, any name and NULL give the one model. */
const service *catalog_find(catalog *c, const char *name);

/* Waits until the model is loaded, or the exchange's client has left. One that sleeps is woken, and one that is
 * unloaded fails unless `may_load`. */
bool catalog_hold(const service *s, bool may_load, exchange *x, error *err);
void catalog_release(const service *s);

/* Holds the model only if it is loaded now, and lets it go without that counting as a use, so that it may still sleep.
 */
bool catalog_peek(const service *s);
void catalog_end_peek(const service *s);

/* Unloads an idle model before it returns, and a held one once its holders are done. */
void catalog_unload(const service *s);

/* A new object; NULL if memory is short. "status" is as in /models. A model that has ever been loaded also has the keys
 * of describe_model. */
json_t *catalog_describe(const service *s);

/* The listed services in turn, from NULL; NULL past the last. */
const service *catalog_next(catalog *c, const service *previous);

/* One for each adapter. They outlast sleep and unloading. */
void catalog_get_scales(const service *s, float *scales);
void catalog_set_scales(const service *s, const float *scales);
