"""Have Mesa's Radeon compiler build the Vulkan backend's pipelines, with no card, and report what it made of them.

The pipelines are those that decoding and a prompt need in models of real shapes. Fails if one spills registers, or if
a chip's dot product or matrix instructions appear in none.
"""
