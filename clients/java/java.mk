# Rules for the Java packages. Included by the root Makefile, so paths start at the root.

# Unlike --quiet, this level shows the warnings that fail the lint.
MVN := mvn --batch-mode -Dorg.slf4j.simpleLogger.defaultLogLevel=warn --file clients/java/pom.xml
JAVA_CORE := $(CURDIR)/clients/java/cacheshield-core
JAVA_CORE_SOURCES := clients/java/pom.xml $(JAVA_CORE)/pom.xml $(shell find $(JAVA_CORE)/src -name '*.java')
# The scenarios that run a second time with futures in place of blocking calls.
JAVA_ASYNC_FILES := $(addprefix clients/tests/test_,java.py batches.py sharing.py stale_if_error.py)

.PHONY: java-tools lint-java format-java test-java

lint: lint-java
test-all: test-java

java-tools:
	@command -v javac >/dev/null || scripts/need.sh default-jdk-headless
	@command -v mvn >/dev/null || scripts/need.sh maven

# Installs the core in the local Maven repository too, where other projects find it.
target/java/worker.args: $(JAVA_CORE_SOURCES) | java-tools
	$(MVN) --projects cacheshield-core --also-make -DskipTests install \
		dependency:build-classpath -Dmdep.outputFile=target/classpath
	@mkdir -p $(@D)
	@printf '%s\n' -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp \
		"\"$(JAVA_CORE)/target/classes:$(JAVA_CORE)/target/test-classes:$$(cat $(JAVA_CORE)/target/classpath)\"" \
		cacheshield.scenarios.Worker > $@

lint-java: java-tools ## Run google-java-format and Error Prone on the Java packages
	$(MVN) --activate-profiles lint spotless:check test-compile

format-java: java-tools
	$(MVN) spotless:apply

JAVA_PYTEST = CACHESHIELD_DRIVERS=java CACHESHIELD_MODULE='$(MODULE)' $(PYTHON) -m pytest --quiet $(PARALLEL)

test-java: build venv target/java/worker.args ## Test the Java core (ARGS for pytest)
	@$(WITH_SERVER) $(JAVA_PYTEST) clients/tests $(ARGS)
	@$(WITH_SERVER) CACHESHIELD_JAVA_ASYNC=1 $(JAVA_PYTEST) $(JAVA_ASYNC_FILES) -k 'standalone and not readme'

-include clients/java/spring.mk
