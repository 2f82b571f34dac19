/* Stands before every translated shader, and after the macros that pipelines.c writes. */
RWByteAddressBuffer slot_0 : register(u0);
RWByteAddressBuffer slot_1 : register(u1);
RWByteAddressBuffer slot_2 : register(u2);
RWByteAddressBuffer slot_3 : register(u3);
RWByteAddressBuffer slot_4 : register(u4);
RWByteAddressBuffer slot_5 : register(u5);
RWByteAddressBuffer slot_6 : register(u6);
RWByteAddressBuffer slot_7 : register(u7);
RWByteAddressBuffer slot_8 : register(u8);
RWByteAddressBuffer slot_9 : register(u9);
RWByteAddressBuffer slot_10 : register(u10);
RWByteAddressBuffer slot_11 : register(u11);
RWByteAddressBuffer slot_12[16] : register(u12); /* the banks */

#ifndef WAVE_SIZE
#define WAVE_SIZE
#endif

/* FXC spends a third of its time on loops that it then leaves as they are. */
#if SPIRV_CROSS_CONSTANT_ID_103
#define KEPT_LOOP [fastopt]
#define ANY_LOOP [fastopt]
#else
#define KEPT_LOOP [loop]
#define ANY_LOOP
#endif

/* FXC takes twice as long for all that is in a loop, even in one of a single turn. See CONSTANT_BANKS. */
#if SPIRV_CROSS_CONSTANT_ID_14 == 1
#define EACH_BANK(bank) int bank = 0;
#else
#define EACH_BANK(bank) ANY_LOOP for (int bank = 0; bank < BANKS; bank++)
#endif

/* Whether a product has a part of this weight type: see CONSTANT_FORMS. FXC's preprocessor has no remainder. */
#define IS_TYPE(form, type) (form - form / 256 * 256 == type)
#define HAS_TYPE(type)                                                                                                 \
    (IS_TYPE(SPIRV_CROSS_CONSTANT_ID_0, type) || IS_TYPE(SPIRV_CROSS_CONSTANT_ID_1, type) ||                           \
     IS_TYPE(SPIRV_CROSS_CONSTANT_ID_2, type) || IS_TYPE(SPIRV_CROSS_CONSTANT_ID_3, type))
