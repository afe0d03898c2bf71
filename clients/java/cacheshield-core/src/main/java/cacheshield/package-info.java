/** Loads each key once for a whole fleet. Start with {@link cacheshield.Shield}. */
@NullMarked
package cacheshield;

import org.jspecify.annotations.NullMarked;
