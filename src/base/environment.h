/* The process's environment variables, as UTF-8. Any thread may ask. */
#pragma once

/* NULL if it is not set. The text stays valid at least until the variable is set again. */
const char *environment_get(const char *name);

/* The user's own folder, or NULL. */
const char *environment_home(void);
