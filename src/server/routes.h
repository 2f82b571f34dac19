/* The routes of docs/server.md, and the way from a request to its route and its model. */
#pragma once

#include "server/catalog.h"

/* The route of a path, or NULL. If the path takes this method, that route is the one. */
const route *routes_find(const char *method, const char *path);

/* The model that the request names, loaded or not; NULL after a failure. */
const service *exchange_find_model(exchange *x, error *err);

/* Makes that model the exchange's service, loaded, until exchange_close. */
bool exchange_hold_model(exchange *x, const route *r, error *err);

/* catalog_describe of that model, with `props`: one that has never been loaded is loaded for it. */
json_t *exchange_describe_model(exchange *x, const service *s, error *err);

/* Frees what a route has left in the exchange. */
void exchange_close(exchange *x);

route_handler route_health, route_props, route_models, route_load, route_unload; /* model_routes.c */
route_handler route_slots;                                                       /* slots.c */
route_handler route_slot_action;                                                 /* slot_actions.c */
route_handler route_metrics;                                                     /* metrics.c */
route_handler route_experts;                                                     /* experts.c */
route_handler route_adapters, route_set_adapters;                                /* adapter_routes.c */
