<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>cacheshield</groupId>
    <artifactId>cacheshield-parent</artifactId>
    <version>0.2.0</version>
  </parent>

  <artifactId>cacheshield-bench</artifactId>
  <description>The starter beside its rivals. It is not part of the default build.</description>

  <dependencies>
    <dependency>
      <groupId>cacheshield</groupId>
      <artifactId>cacheshield-spring-boot-starter</artifactId>
      <version>${project.version}</version>
    </dependency>
    <dependency>
      <groupId>org.redisson</groupId>
      <artifactId>redisson</artifactId>
      <version>3.52.0</version>
    </dependency>
  </dependencies>
</project>
