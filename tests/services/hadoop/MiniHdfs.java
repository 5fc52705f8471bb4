import java.io.BufferedReader;
import java.io.File;
import java.io.InputStreamReader;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hdfs.HdfsConfiguration;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.server.datanode.DataNode;

/**
 * An HDFS on loopback. Arguments: folder, block size, replication, then one address for each data node.
 * It prints its HTTP and RPC ports, stops the data node that each line of input names, and ends with the input.
 */
public class MiniHdfs {
    public static void main(String[] args) throws Exception {
        Configuration conf = new HdfsConfiguration();
        conf.set("dfs.blocksize", args[1]);
        conf.set("dfs.namenode.fs-limits.min-block-size", "512");
        // Every data node calls the name node from 127.0.0.1, so only its host name tells where it listens.
        conf.set("dfs.client.use.datanode.hostname", "true");
        conf.set("dfs.datanode.use.datanode.hostname", "true");
        MiniDFSCluster cluster = new MiniDFSCluster.Builder(conf, new File(args[0])).numDataNodes(0).build();
        // Started by hand, since the cluster would put every data node's HTTP server on 127.0.0.1.
        Map<String, DataNode> nodes = new HashMap<>();
        for (String host : Arrays.copyOfRange(args, 3, args.length)) {
            Configuration node = new Configuration(cluster.getConfiguration(0));
            node.set("dfs.replication", args[2]);
            node.set("dfs.datanode.hostname", host);
            node.set("dfs.datanode.data.dir", new File(args[0], host).getPath());
            for (String key : new String[] {"address", "http.address", "ipc.address"}) {
                node.set("dfs.datanode." + key, host + ":0");
            }
            nodes.put(host, DataNode.createDataNode(null, node));
        }
        while (Arrays.stream(cluster.getFileSystem().getDataNodeStats())
                .filter(node -> node.getCapacity() > 0).count() < nodes.size()) {
            Thread.sleep(100);
        }
        System.out.println(cluster.getNameNode().getHttpAddress().getPort() + " " + cluster.getNameNodePort());
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String host; (host = input.readLine()) != null; ) {
            nodes.remove(host).shutdown();
            System.out.println("stopped " + host);
        }
        Runtime.getRuntime().halt(0);
    }
}
