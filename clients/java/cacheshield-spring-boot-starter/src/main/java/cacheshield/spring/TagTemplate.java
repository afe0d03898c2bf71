package cacheshield.spring;

import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.List;
import java.util.regex.Pattern;
import org.jspecify.annotations.Nullable;
import org.springframework.expression.EvaluationException;
import org.springframework.expression.Expression;
import org.springframework.expression.ParseException;
import org.springframework.expression.spel.standard.SpelExpressionParser;
import org.springframework.expression.spel.support.SimpleEvaluationContext;

/** Text with SpEL fields in braces, such as {@code category:{result.category}}. */
final class TagTemplate {
  private static final Pattern FIELD = Pattern.compile("\\{\\s*((key|result)\\b[^{}]*)}");
  private static final SpelExpressionParser PARSER = new SpelExpressionParser();

  private final String template;
  private final List<String> texts;
  private final List<Expression> fields = new ArrayList<>();
  private final boolean needsResult;

  TagTemplate(String template) {
    this.template = template;
    texts = List.of(FIELD.split(template, -1));
    if (template.isBlank()
        || template.contains("#{")
        || texts.stream().anyMatch(text -> text.contains("{") || text.contains("}"))) {
      throw new IllegalArgumentException(
          "a tag is text with fields such as {key} or {result.id}, not '" + template + "'");
    }
    needsResult =
        FIELD.matcher(template).results().anyMatch(field -> field.group(2).equals("result"));
    try {
      FIELD
          .matcher(template)
          .results()
          .forEach(field -> fields.add(PARSER.parseExpression("#" + field.group(1))));
    } catch (ParseException e) {
      throw new IllegalArgumentException(
          "the tag '" + template + "' is malformed: " + e.getMessage(), e);
    }
  }

  /** A field that is a collection gives a tag for each element, and one that is null gives none. */
  List<String> expand(Object key, @Nullable Object result) {
    if (needsResult && result == null) {
      return List.of();
    }
    var context = SimpleEvaluationContext.forReadOnlyDataBinding().withInstanceMethods().build();
    context.setVariable("key", key);
    context.setVariable("result", result);
    List<String> tags = List.of(texts.get(0));
    for (int at = 0; at < fields.size(); at++) {
      Object value;
      try {
        value = fields.get(at).getValue(context);
      } catch (EvaluationException e) {
        throw new IllegalStateException(
            "The cacheshield tag '%s' fails for the key '%s': %s"
                .formatted(template, key, e.getMessage()),
            e);
      }
      Collection<?> items =
          value instanceof Collection<?> many ? many : Collections.singleton(value);
      List<String> longer = new ArrayList<>();
      for (String start : tags) {
        for (Object item : items) {
          if (item != null) {
            longer.add(start + item + texts.get(at + 1));
          }
        }
      }
      tags = longer;
    }
    return tags;
  }
}
