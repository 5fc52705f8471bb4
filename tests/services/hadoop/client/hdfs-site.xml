<!-- What libhdfs must know of the test cluster. Only their host names tell its data nodes apart. -->
<configuration>
  <property><name>dfs.client.use.datanode.hostname</name><value>true</value></property>
  <property><name>dfs.replication</name><value>2</value></property>
</configuration>
