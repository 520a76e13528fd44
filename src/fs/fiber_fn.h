/*
 * Marks a function that may yield to other fibers (io/fiber.h), directly or through a callback.
 * It is defined here because the manager runs the functions of fs/ with callbacks that yield.
 */
#pragma once

#define fiber_fn
