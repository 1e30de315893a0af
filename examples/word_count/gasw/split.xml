<description>
  <executable name="split.sh">
    <access type="LFN"/>
    <value value="/bin/split.sh"/>
    <input name="text" option="no1"><access type="LFN"/></input>
    <output name="words" option="&gt;">
      <template value="/results/$na1.words" strip-extensions=".txt"/>
      <access type="LFN"/>
    </output>
  </executable>
</description>
