/* What the shaders for EXL3 weights share with the host, beside product_args.h. C and GLSL.
 *
 * An *item* is what one matrix multiplies: a row, or for routed experts one choice of one row. A *run* is 128 inputs
 * that are rotated together. The unrotated sums of a product are floats, by band, item, split and place. */

/* As tiles see it, a trellis is of F16. In place of a line's bytes it has these two. */
#define TRELLIS_FORM(half_bits, codebook) (1 | (half_bits) << 8 | (codebook) << 16)

#define SLOT_IN_SCALES 7 /* four, one for each part. The scales of part p's outputs are bank p */
#define SLOT_SUMS SLOT_PREPARED

#define ITEM_GRID_WIDTH 256 /* the last two sides of a grid count items */

/* Sums have no columns, and keep these in their place. */
#define FIRST_MATRIX columns[0] /* of those that an item is rotated for: that of part 0 */
#define ABSENT_BANK columns[1]  /* an expert at the start of this bank counts as zero */
#define ROUTES_AT columns[2]    /* after the sums, WITH_CHOOSING */
