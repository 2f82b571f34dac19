/* Arrays among the arguments of a shader. C and GLSL.
 * HLSL cannot pack arrays of scalars. */
#ifdef GL_core_profile
#define FOUR_INTS(name) ivec4 name
#define FOUR_FLOATS(name) vec4 name
#else
#define FOUR_INTS(name) int name[4]
#define FOUR_FLOATS(name) float name[4]
#endif
