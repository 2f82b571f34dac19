/* The keys of a pi0.5 policy, less the prefix "pi05.". docs/policy.md describes them. */
#pragma once

#define POLICY_ARCHITECTURE "pi05"

enum { POLICY_VERSION = 1, POLICY_MOST_CAMERAS = 16 };

#define POLICY_VERSION_KEY "version"
#define POLICY_CHUNK_KEY "chunk_length"
#define POLICY_STEPS_KEY "denoise_steps"
#define POLICY_LEAST_PERIOD_KEY "time.least_period"
#define POLICY_MOST_PERIOD_KEY "time.most_period"
#define POLICY_TEXT_KEY "text_length"
#define POLICY_CAMERAS_KEY "cameras"
#define POLICY_ANTIALIAS_KEY "antialias"
#define POLICY_STATE_IN_PROMPT_KEY "state_in_prompt"
#define POLICY_PAD_STATE_KEY "pad_state"
#define POLICY_LEAST_STATE_KEY "state.least_size"
#define POLICY_RELATIVE_KEY "action.relative"

/* Each follows "state" or "action". The network sees (x - base) / unit - shift; without a base, x itself. */
#define POLICY_SIZE_KEY ".size"
#define POLICY_BASE_KEY ".base"
#define POLICY_UNIT_KEY ".unit"
#define POLICY_SHIFT_KEY ".shift"
