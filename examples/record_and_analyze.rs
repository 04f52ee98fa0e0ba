// Records a shell script, lists its processes, and vets it.

use reprise::{AnalyzeOptions, Output, RecordOptions, Reprise, Streams, Trace};

fn main() -> reprise::Result<()> {
    let reprise = Reprise::open()?;

    let options = RecordOptions::new(["sh", "-c", "date >/tmp/now; exit 3"]);
    let recorded = reprise.record(&Output::new("run.trace"), &options, Streams::silent())?;
    println!("status: {}", recorded.status()?);

    let trace = Trace::open(&recorded.path)?;
    let options = AnalyzeOptions::named(["processes", "kernel-integrity"])?;
    let analysis = reprise.analyze(&trace, &options, |pass, finding| {
        println!("{pass}: {}", reprise::text::line(&finding.message));
    })?;
    println!("verdict: {}", analysis.verdict());
    Ok(())
}
