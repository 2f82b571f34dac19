/* The arguments of the shaders that streams.c dispatches. C and GLSL. */
#include "fours.h"

/* Slots of merge_streams.comp and spread.comp, after one for each stream. */
#define SLOT_UPDATE 4
#define SLOT_LOGITS 5
#define SLOT_MIX_SCALES 6
#define SLOT_MIX_BIASES 7
#define SLOT_STREAM_GAIN 8
#define SLOT_STREAM_RESULT 9

/* What the logits are. */
#define MIX_NONE 0
#define MIX_SHARES 1 /* one for each stream */
#define MIX_GATES 2  /* of a merge: one for each value of a stream */
#define MIX_WHOLE 2  /* of a spread: all three runs */

struct stream_args {
    FOUR_INTS(offsets); /* of each stream */
    FOUR_INTS(pitches);
    int update_offset, update_pitch, logits_offset, logits_pitch, out_pitch;
    int width, rounds;
    float mix_epsilon, norm_epsilon;
};

struct inject_args {
    int in_offset, in_pitch, keys_offset, keys_pitch, update_offset, update_pitch, out_pitch;
    int width, channels; /* of one stream, and of all */
    int gains;           /* a bit for each norm that has one */
    float in_epsilon, key_epsilon, update_epsilon;
    int ring_size, span_count, duties;
};
