import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashSet;
import java.util.List;
import java.util.StringJoiner;
import java.util.StringTokenizer;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.io.IntWritable;
import org.apache.hadoop.io.Text;
import org.apache.hadoop.mapreduce.Job;
import org.apache.hadoop.mapreduce.Mapper;
import org.apache.hadoop.mapreduce.Reducer;
import org.apache.hadoop.mapreduce.lib.input.FileInputFormat;
import org.apache.hadoop.mapreduce.lib.input.KeyValueTextInputFormat;
import org.apache.hadoop.mapreduce.lib.output.FileOutputFormat;
import org.apache.hadoop.mapreduce.lib.reduce.IntSumReducer;

/** A yardstick job on Hadoop MapReduce in local mode: wordcount|index|sort OUT INPUT. Its sort orders each part only. */
public class WithHadoop {
    public static class Words extends Mapper<Object, Text, Text, IntWritable> {
        private final Text word = new Text();
        private final IntWritable one = new IntWritable(1);

        @Override
        protected void map(Object offset, Text line, Context context) throws IOException, InterruptedException {
            for (StringTokenizer tokens = new StringTokenizer(line.toString()); tokens.hasMoreTokens(); ) {
                word.set(tokens.nextToken());
                context.write(word, one);
            }
        }
    }

    public static class Postings extends Mapper<Text, Text, Text, IntWritable> {
        private final Text word = new Text();
        private final IntWritable doc = new IntWritable();

        @Override
        protected void map(Text id, Text text, Context context) throws IOException, InterruptedException {
            doc.set(Integer.parseInt(id.toString()));
            for (String token : new HashSet<>(Arrays.asList(text.toString().split(" ")))) {
                word.set(token);
                context.write(word, doc);
            }
        }
    }

    public static class PostingList extends Reducer<Text, IntWritable, Text, Text> {
        @Override
        protected void reduce(Text word, Iterable<IntWritable> values, Context context)
                throws IOException, InterruptedException {
            List<Integer> docs = new ArrayList<>();
            values.forEach(value -> docs.add(value.get()));
            Collections.sort(docs);
            StringJoiner list = new StringJoiner(",");
            docs.forEach(doc -> list.add(doc.toString()));
            context.write(word, new Text(list.toString()));
        }
    }

    public static void main(String[] args) throws Exception {
        int cores = Runtime.getRuntime().availableProcessors();
        Configuration settings = new Configuration();
        settings.set("hadoop.tmp.dir", args[1] + "-scratch");
        settings.set("mapreduce.jobtracker.staging.root.dir", args[1] + "-scratch/staging");
        // By default local mode runs one task at a time, and the client looks for the job's end every 5 s.
        settings.setInt("mapreduce.local.map.tasks.maximum", cores);
        settings.setInt("mapreduce.local.reduce.tasks.maximum", cores);
        settings.setInt("mapreduce.client.completion.pollinterval", 50);

        Job job = Job.getInstance(settings, args[0]);
        job.setNumReduceTasks(2 * cores);
        job.setOutputKeyClass(Text.class);
        job.setOutputValueClass(Text.class);
        switch (args[0]) {
            case "wordcount" -> {
                job.setMapperClass(Words.class);
                job.setCombinerClass(IntSumReducer.class);
                job.setReducerClass(IntSumReducer.class);
                job.setOutputValueClass(IntWritable.class);
            }
            case "index" -> {
                job.setInputFormatClass(KeyValueTextInputFormat.class);
                job.setMapperClass(Postings.class);
                job.setMapOutputValueClass(IntWritable.class);
                job.setReducerClass(PostingList.class);
            }
            case "sort" -> job.setInputFormatClass(KeyValueTextInputFormat.class);
            default -> throw new IllegalArgumentException("there is no job " + args[0]);
        }
        FileOutputFormat.setOutputPath(job, new Path(args[1]));
        FileInputFormat.addInputPath(job, new Path(args[2]));
        System.exit(job.waitForCompletion(false) ? 0 : 1);
    }
}
