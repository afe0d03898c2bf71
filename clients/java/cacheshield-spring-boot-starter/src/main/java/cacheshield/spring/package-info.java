/** Puts Spring's Redis caches behind a shield. */
@NullMarked
package cacheshield.spring;

import org.jspecify.annotations.NullMarked;
