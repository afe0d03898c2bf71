# Rules for the Spring starter and the Java benchmark. Included by java.mk.

SPRING_STARTER := clients/java/cacheshield-spring-boot-starter
SPRING_SOURCES := $(SPRING_STARTER)/pom.xml $(shell find $(SPRING_STARTER)/src/main -type f)

.PHONY: test-spring bench-java

target/java/starter.installed: target/java/worker.args $(SPRING_SOURCES)
	$(MVN) --projects cacheshield-spring-boot-starter -Dmaven.test.skip install
	@touch $@

# test_spring.py is one of the files that test-java runs.
test-java: target/java/starter.installed

test-spring: build venv target/java/starter.installed ## Test only the Spring starter
	@$(WITH_SERVER) $(JAVA_PYTEST) clients/tests/test_spring.py

bench-java: build venv target/java/starter.installed ## Measure the Spring starter beside its rivals
	mvn --batch-mode --quiet --file clients/java/bench/pom.xml spotless:check compile \
		dependency:build-classpath -Dmdep.outputFile=target/jars
	@$(WITH_SERVER) CACHESHIELD_MODULE='$(MODULE)' PYTHONPATH=clients/tests $(PYTHON) \
		clients/java/bench/run.py clients/java/bench/target/jars
