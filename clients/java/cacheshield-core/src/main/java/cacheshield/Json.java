package cacheshield;

import tools.jackson.core.JsonGenerator;
import tools.jackson.core.json.JsonFactory;
import tools.jackson.core.json.JsonWriteFeature;
import tools.jackson.core.util.JsonGeneratorDelegate;
import tools.jackson.databind.json.JsonMapper;

/** The default mapper. */
final class Json {
  static final JsonMapper MAPPER =
      JsonMapper.builder(
              JsonFactory.builder()
                  .disable(JsonWriteFeature.WRITE_HEX_UPPER_CASE)
                  .addDecorator((factory, inner) -> new FiniteOnly(inner))
                  .build())
          .build();

  private Json() {}

  /** Jackson writes NaN as a string, which other readers would take for one. */
  private static final class FiniteOnly extends JsonGeneratorDelegate {
    FiniteOnly(JsonGenerator inner) {
      super(inner, false);
    }

    @Override
    public JsonGenerator writeNumber(double number) {
      check(number);
      return super.writeNumber(number);
    }

    @Override
    public JsonGenerator writeNumber(float number) {
      check(number);
      return super.writeNumber(number);
    }

    @Override
    public JsonGenerator writeArray(double[] numbers, int offset, int length) {
      for (int at = offset; at < offset + length; at++) {
        check(numbers[at]);
      }
      return super.writeArray(numbers, offset, length);
    }

    private static void check(double number) {
      if (!Double.isFinite(number)) {
        throw new IllegalArgumentException("JSON has no number " + number);
      }
    }
  }
}
